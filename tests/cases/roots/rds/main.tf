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

module "db" {
  source = "../../modules/terraform-aws-rds"

  identifier                  = "ledger"
  engine                      = "postgres"
  engine_version              = "16"
  family                      = "postgres16"
  instance_class              = "db.t3.micro"
  allocated_storage           = 20
  username                    = "app"
  manage_master_user_password = false
  password_wo                 = "not-a-real-password"
  password_wo_version         = 1
  skip_final_snapshot         = true
  create_db_subnet_group      = true
  subnet_ids                  = values(aws_subnet.main)[*].id
}

output "address" { value = module.db.db_instance_address }
