terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}

variable "name" {}
variable "size" {}
variable "length" {}

resource "random_password" "this" {
  length    = var.length
  min_upper = 1
}

resource "restapi_object" "account" {
  path                    = "/objects"
  ignore_server_additions = true
  data                    = jsonencode({ name = var.name, size = var.size })
}

output "id" { value = restapi_object.account.id }
