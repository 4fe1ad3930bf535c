terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "6.46.0" }
  }
}

provider "aws" {
  region                      = "us-east-1"
  skip_metadata_api_check     = true
  skip_credentials_validation = true
}

resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }

resource "aws_subnet" "main" {
  for_each          = { a = 1, b = 2 }
  vpc_id            = aws_vpc.main.id
  availability_zone = "us-east-1${each.key}"
  cidr_block        = cidrsubnet(aws_vpc.main.cidr_block, 8, each.value)
}

module "eks" {
  source = "../../modules/terraform-aws-eks"

  name               = "shop"
  kubernetes_version = "1.31"
  vpc_id             = aws_vpc.main.id
  subnet_ids         = values(aws_subnet.main)[*].id

  eks_managed_node_groups = {
    small = { instance_types = ["t3.small"], use_latest_ami_release_version = false }
  }
}
