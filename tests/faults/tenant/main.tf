terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}

variable "uri" {}
variable "name" {}
variable "size" { type = number }

provider "restapi" {
  uri                  = var.uri
  write_returns_object = true
}

module "objects" {
  source = "./objects"
  names  = [for index in range(var.size) : "${var.name}-${index}"]
}
