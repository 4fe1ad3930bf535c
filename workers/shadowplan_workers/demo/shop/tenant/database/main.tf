variable "capitals" { type = number }

resource "random_password" "this" {
  length    = 24
  min_upper = var.capitals
}

output "password" {
  value     = random_password.this.result
  sensitive = true
}
