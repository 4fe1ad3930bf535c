terraform {
  required_providers {
    random  = { source = "hashicorp/random" }
    restapi = { source = "hashicorp/restapi" }
    archive = { source = "hashicorp/archive" }
  }
}

variable "east" {}
variable "west" {}
variable "token" { sensitive = true }
variable "size" { default = 1 }
variable "length" { default = 12 }
variable "users" {
  type    = list(string)
  default = ["a", "b"]
}

provider "restapi" {
  alias                = "east"
  uri                  = var.east
  write_returns_object = true
  headers              = { Authorization = var.token }
}

provider "restapi" {
  alias                = "west"
  uri                  = var.west
  write_returns_object = true
}

module "users" {
  source    = "./users"
  for_each  = toset(var.users)
  name      = each.key
  size      = var.size
  length    = var.length
  providers = { restapi = restapi.east }
}

resource "restapi_object" "mirror" {
  provider                = restapi.west
  path                    = "/objects"
  ignore_server_additions = true
  data = jsonencode({
    name    = upper("mirror")
    size    = var.size
    members = join(",", [for user in module.users : user.id])
  })
}

resource "random_pet" "release" {
  keepers = { length = var.length, size = var.size }

  lifecycle {
    create_before_destroy = true
    ignore_changes        = [keepers["size"]]
  }
}

resource "archive_file" "roster" {
  type        = "zip"
  output_path = "roster.zip"

  dynamic "source" {
    for_each = toset(var.users)
    content {
      filename = "${source.key}.txt"
      content  = format("%s-%d", source.key, var.size)
    }
  }
}

data "archive_file" "notes" {
  type                    = "zip"
  output_path             = "notes.zip"
  source_content          = random_pet.release.id
  source_content_filename = "release.txt"
}

output "mirror" { value = restapi_object.mirror.id }
