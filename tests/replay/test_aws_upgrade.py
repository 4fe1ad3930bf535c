import pytest

from tests.support import parts
from tests.support.aws import NEW, OLD, Moto
from tests.support.project import Project, actions
from tests.support.tofu import Tofu

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def test_aws_5_to_6_gives_opentofus_answer(tmp_path):
    mirror = parts.plugin_dir(aws=[OLD, NEW])
    with Moto() as moto:
        project, tofu = Project(tmp_path / "shop", mirror), Tofu(tmp_path / "tofu", mirror)
        project.env, tofu.env = moto.environment(project.env), moto.environment(tofu.env)
        project.write(moto.stack(version=OLD))
        project.run("apply", "--auto-approve")
        inventory = moto.inventory()
        tofu.write(project.json("state", "pull"), "terraform.tfstate")
        tofu.write(moto.stack(version=NEW)).init()
        assert actions(tofu.plan()) == {}

        arguments = ("replay", "--json", "--candidate", f"hashicorp/aws@{NEW}")
        refreshed = project.json(*arguments)
        assert (refreshed["matched"], refreshed["findings"]) == (13, [])

        unread = project.json(*arguments, "--no-refresh", code=2)["findings"]
        assert all(one["unconfirmed"] for one in unread)
        found = {one["address"]: [one["kind"]] for one in unread}
        assert found == actions(tofu.plan("-refresh=false"))
        assert moto.inventory() == inventory
        project.check_replay()
