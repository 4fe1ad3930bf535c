terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}

variable "names" { type = list(string) }

resource "restapi_object" "many" {
  count                   = length(var.names)
  path                    = "/objects"
  data                    = jsonencode({ name = var.names[count.index] })
  ignore_server_additions = true
}
