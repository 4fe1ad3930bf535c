"""Stack files, their references and graph, and Terraform's state and plan formats."""
