"""The provider `terraform.io/builtin/terraform`, which runs in the caller's process."""
