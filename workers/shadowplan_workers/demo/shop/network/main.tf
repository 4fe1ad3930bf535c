resource "terraform_data" "subnet" {
  triggers_replace = "10.0.0.0/24"
}

output "subnet_id" { value = terraform_data.subnet.id }
