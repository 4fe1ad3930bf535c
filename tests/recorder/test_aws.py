"""The AWS provider has what small ones lack: the legacy SDK, sets of blocks and identities."""

import msgspec
import pytest

from tests.support import aws, parts
from tests.support.estate import TOOLS, tool_objects

EXTRAS = """
    variable "turn" { default = "first" }
    data "aws_region" "here" {}
    resource "aws_ssm_parameter" "written" {
      name             = "/shop/written"
      type             = "SecureString"
      value_wo         = "planted-write-only"
      value_wo_version = 1
    }
    resource "aws_sns_topic" "partly" {
      name         = "partly"
      display_name = var.turn
      tags         = { Kept = var.turn, Ignored = var.turn }
      lifecycle { ignore_changes = [display_name, tags["Ignored"], tags_all["Ignored"]] }
    }
    resource "aws_security_group" "bare" { vpc_id = aws_vpc.main.id }
    resource "aws_vpc_security_group_ingress_rule" "with_identity" {
      security_group_id = aws_security_group.bare.id
      cidr_ipv4         = "10.0.0.0/8"
      ip_protocol       = "-1"
    }
    resource "aws_cloudwatch_log_group" "frozen" {
      name = "frozen-${var.turn}"
      lifecycle { ignore_changes = all }
    }
"""


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("program", TOOLS)
def test_the_aws_stack_is_recorded_from_create_to_destroy_and_replays_clean(estates, program):
    with aws.Moto() as moto:
        estate = estates(program, parts.plugin_dir(aws=aws.NEW))
        estate.env = moto.environment(estate.env)
        estate.write(moto.stack())
        estate.init(EXTRAS)

        def applied(*arguments):
            estate.record(*arguments)
            assert estate.objects() == tool_objects(estate.tool.state())
            return estate.last_run()

        assert len(applied("apply", "-auto-approve")) == 19
        estate.env["TF_VAR_turn"] = "second"
        estate.write(moto.stack(updated=True))
        jobs = applied("apply", "-auto-approve")
        assert all(jobs[one][-1] == "update" for one in (*aws.UPDATED, "aws_sns_topic.partly"))
        estate.write(moto.stack(updated=True, replaced=True))
        estate.record("plan", "-out=saved")
        jobs = applied("apply", "saved")
        assert all(jobs[one] == ["delete", "create"] for one in aws.REPLACED)
        applied("destroy", "-auto-approve")
        assert not moto.inventory()
    recorded = msgspec.msgpack.encode(estate.events())
    assert b"planted" not in recorded and b"moto-secret-key" not in recorded
    assert not estate.replayed().skipped
