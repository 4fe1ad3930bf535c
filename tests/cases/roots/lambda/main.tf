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

module "function" {
  source = "../../modules/terraform-aws-lambda"

  function_name                = "greet"
  handler                      = "greet.handler"
  runtime                      = "python3.12"
  source_path                  = "${path.module}/src"
  trigger_on_package_timestamp = false
}

output "arn" { value = module.function.lambda_function_arn }
