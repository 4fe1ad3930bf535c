terraform {
  required_providers {
    random = { source = "hashicorp/random", version = "3.1.0" }
    local  = { source = "hashicorp/local", version = "2.9.0" }
  }
}

variable "name" { type = string }
variable "capitals" { default = 0 }

data "terraform_remote_state" "network" {
  backend = "shadowplan"
  config  = { stack = "network" }
}

resource "terraform_data" "server" {
  triggers_replace = data.terraform_remote_state.network.outputs.subnet_id
}

module "database" {
  source   = "./database"
  capitals = var.capitals
}

resource "local_sensitive_file" "login" {
  filename = "${var.name}.password"
  content  = module.database.password
}
