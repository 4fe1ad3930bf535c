"""What would another provider version do? Live providers are asked, and change nothing."""
