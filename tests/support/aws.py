"""The real AWS provider against moto on loopback.

    with Moto() as moto:
        tofu = Tofu(folder, parts.plugin_dir(aws=OLD))
        tofu.env = moto.environment(tofu.env)
        tofu.write(moto.stack()).init().apply()

Whatever starts the provider must have `moto.environment(...)`, which holds the endpoint. There is
no S3 bucket in the stack: 6.46 puts a prefix before the endpoint's host name for one.
"""

import json
import os
import socket
import subprocess
import sys
from collections import Counter

from tests.support.waiting import until

OLD, NEW = "5.100.0", "6.46.0"
UPDATED = ("aws_security_group.web", "aws_sqs_queue.jobs", "aws_vpc.main")
REPLACED = ("aws_dynamodb_table.orders", "aws_instance.web", "aws_subnet.public")

_TRUST = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Action": "sts:AssumeRole",
            "Principal": {"Service": "ec2.amazonaws.com"},
        }
    ],
}


class Moto:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._process = subprocess.Popen(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)],
            env=self.environment(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            until(self._is_serving, what="moto to start")
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._process.kill()
        self._process.wait()

    def environment(self, base):
        """`base`, with no AWS setting of its own left, and every AWS call sent here."""
        return {name: value for name, value in base.items() if not name.startswith("AWS_")} | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "moto-access-key",
            "AWS_SECRET_ACCESS_KEY": "moto-secret-key",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self, service):
        import boto3

        session = boto3.Session("moto-access-key", "moto-secret-key", region_name="us-east-1")
        return session.client(service, endpoint_url=self.url)

    def inventory(self):
        """How many of the stack's main objects exist, by asking moto itself."""
        ec2, iam, dynamodb = map(self.client, ("ec2", "iam", "dynamodb"))
        machines = [
            one for held in ec2.describe_instances()["Reservations"] for one in held["Instances"]
        ]
        return +Counter(
            vpcs=sum(not vpc["IsDefault"] for vpc in ec2.describe_vpcs()["Vpcs"]),
            instances=sum(one["State"]["Name"] != "terminated" for one in machines),
            roles=len(iam.list_roles()["Roles"]),
            tables=len(dynamodb.list_tables()["TableNames"]),
        )

    @staticmethod
    def provider():
        return {
            "region": "us-east-1",
            "access_key": "moto-access-key",
            "secret_key": "moto-secret-key",
            "skip_metadata_api_check": True,
            "skip_credentials_validation": True,
        }

    def stack(self, *, updated=False, replaced=False, version=None, only=None):
        """Thirteen resource types. The flags change what UPDATED and REPLACED name.

        `only` keeps some types. The provider polls for 10 to 25 s over the instance and the queue.
        """
        pinned = {"version": version} if version else {}
        resources = _network(updated, replaced) | _services(updated, replaced)
        return {
            "terraform": {"required_providers": {"aws": {"source": "hashicorp/aws", **pinned}}},
            "provider": {"aws": self.provider()},
            "resource": {kind: one for kind, one in resources.items() if not only or kind in only},
        }

    def _is_serving(self):
        assert self._process.poll() is None, "moto exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _rule(port, description, *blocks):
    # In JSON an inline rule is an object-typed attribute, so it needs every member.
    return {
        "description": description,
        "from_port": port,
        "to_port": port,
        "protocol": "tcp",
        "cidr_blocks": list(blocks),
        "ipv6_cidr_blocks": [],
        "prefix_list_ids": [],
        "security_groups": [],
        "self": False,
    }


def _network(updated, replaced):
    vpc = "${aws_vpc.main.id}"
    rules = [_rule(443, "https", "0.0.0.0/0"), _rule(22, "ssh", "10.0.0.0/8")]
    tags = {"Name": "shop"} | ({"Team": "payments"} if updated else {})
    return {
        "aws_vpc": {"main": {"cidr_block": "10.0.0.0/16", "tags": tags}},
        "aws_subnet": {
            "public": {"vpc_id": vpc, "cidr_block": "10.0.2.0/24" if replaced else "10.0.1.0/24"}
        },
        "aws_internet_gateway": {"main": {"vpc_id": vpc}},
        "aws_route_table": {"public": {"vpc_id": vpc}},
        "aws_security_group": {
            "web": {
                "name": "web",
                "vpc_id": vpc,
                "ingress": [*rules, *([_rule(80, "http", "0.0.0.0/0")] if updated else [])],
                "egress": [_rule(5432, "database", "10.0.0.0/16")],
            }
        },
        "aws_instance": {
            "web": {
                "ami": "ami-12c6146b",
                "instance_type": "t3.micro",
                "subnet_id": "${aws_subnet.public.id}",
                "vpc_security_group_ids": ["${aws_security_group.web.id}"],
                "tags": {"Name": "web"},
            }
        },
    }


def _services(updated, replaced):
    key = "order_id" if replaced else "id"
    read = {"Effect": "Allow", "Action": "sns:Publish", "Resource": "${aws_sns_topic.events.arn}"}
    return {
        "aws_iam_role": {"web": {"name": "web", "assume_role_policy": json.dumps(_TRUST)}},
        "aws_iam_policy": {
            "publish": {
                "name": "publish",
                "policy": json.dumps({"Version": "2012-10-17", "Statement": [read]}),
            }
        },
        "aws_dynamodb_table": {
            "orders": {
                "name": "orders",
                "billing_mode": "PAY_PER_REQUEST",
                "hash_key": key,
                "range_key": "placed",
                "attribute": [{"name": key, "type": "S"}, {"name": "placed", "type": "N"}],
            }
        },
        "aws_sqs_queue": {
            "jobs": {"name": "jobs", "tags": {"Tier": "fast" if updated else "slow"}}
        },
        "aws_sns_topic": {"events": {"name": "events"}},
        "aws_ssm_parameter": {
            "token": {"name": "/shop/token", "type": "SecureString", "value": "correct-horse"}
        },
        "aws_cloudwatch_log_group": {"web": {"name": "/shop/web", "retention_in_days": 7}},
    }
