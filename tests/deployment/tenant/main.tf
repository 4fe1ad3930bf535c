terraform {
  required_providers {
    random     = { source = "hashicorp/random", version = "3.1.0" }
    tls        = { source = "hashicorp/tls", version = "4.1.0" }
    postgresql = { source = "hashicorp/postgresql" }
  }
}

variable "name" {}
variable "port" {}
variable "admin_password" { sensitive = true }

provider "postgresql" {
  host     = "127.0.0.1"
  port     = var.port
  username = "postgres"
  password = var.admin_password
  sslmode  = "disable"
}

resource "random_password" "this" {
  length    = 24
  min_upper = 2
}

resource "postgresql_role" "this" {
  name     = var.name
  login    = true
  password = random_password.this.result
}

resource "postgresql_database" "this" {
  name  = var.name
  owner = postgresql_role.this.name
}

resource "tls_private_key" "this" { algorithm = "ECDSA" }

resource "tls_self_signed_cert" "this" {
  private_key_pem       = tls_private_key.this.private_key_pem
  validity_period_hours = 8760
  allowed_uses          = ["server_auth"]
  subject { common_name = var.name }
}
