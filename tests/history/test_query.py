"""`query`, on a few stacks of the warm fleet."""

import pytest

from shadowplan import InputError

SERVER = """
terraform {
  required_providers { random = { source = "hashicorp/random" } }
}
variable "size" {}
variable "key" { sensitive = true }
resource "terraform_data" "server" {
  count = 11
  input = { size = count.index == 10 ? var.size : "none", tags = ["web"], key = var.key }
}
resource "terraform_data" "bare" {}
resource "random_password" "db" { length = 20 }
resource "terraform_data" "copy" {
  input = { size = "none", tags = [], key = "url/${nonsensitive(random_password.db.result)}" }
}
"""
PREFIX = "queried"
SERVERS = [f"terraform_data.server[{index}]" for index in range(11)]


@pytest.fixture(scope="module")
def estate(served):
    code = served.fleet.write(SERVER, "queried/main.tf").parent
    for name, size in {"a": "t2.micro", "b": "m5.large"}.items():
        variables = {"size": size, "key": f"planted-key-{name}"}
        served.fleet.client.apply(code, stack=f"{PREFIX}-{name}", variables=variables).wait()
    return served.fleet


def ids(found, part="instances"):
    return [f"{item['stack'].removeprefix(PREFIX)}/{item['address']}" for item in found[part]]


@pytest.mark.parametrize(
    ("type_", "where", "found", "failed"),
    [
        ("random_*", None, ["-a/random_password.db", "-b/random_password.db"], []),
        ("random", None, [], []),
        ("random_password", "self.length > 20", [], []),
        (
            "terraform_data",
            'self.input.size == "t2.micro"',
            ["-a/terraform_data.server[10]"],
            ["-a/terraform_data.bare", "-b/terraform_data.bare"],
        ),
        (
            "*",
            'try(self["input"].size, "") == "m5.large" && length(keys(self)) > 2',
            ["-b/terraform_data.server[10]"],
            [],
        ),
        ("*", 'try(self.input.key, "") == "planted-key-a"', [f"-a/{name}" for name in SERVERS], []),
        ("random_*", "self.length", [], ["-a/random_password.db", "-b/random_password.db"]),
        (
            "random_*",
            "length([for a in range(999) : [for b in range(999) : a]]) > 0",
            [],
            ["-a/random_password.db", "-b/random_password.db"],
        ),
    ],
)
def test_a_condition_picks_instances_and_those_that_it_fails_on_are_listed(
    estate, type_, where, found, failed
):
    answer = estate.client.query(type_, stack=f"{PREFIX}-*", where=where)

    assert (ids(answer), ids(answer, "failed")) == (found, failed)


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ('file("main.tf") == ""', "cannot use files or providers"),
        ('can(core::fileexists("x"))', "cannot use files or providers"),
        ("provider::aws::arn_parse(self.id)", "cannot use files or providers"),
        ("var.size == 1", 'only to self, and not to "var"'),
        ("lenght(self.id) > 1", 'Did you mean "length"'),
        ("self.id ==", "--where:"),
        ("", "--where:"),
    ],
)
def test_a_condition_that_could_never_work_is_refused(served, where, said):
    with pytest.raises(InputError, match=said):
        served.fleet.client.query("none", where=where)


def test_a_template_made_at_run_time_reads_no_file_either(estate):
    where = """can([for t in ["$${file(\\"main.tf\\")}"] : templatestring(t, {})])"""

    answer = estate.client.query("random_password", stack=f"{PREFIX}-a", where=where)

    assert "cannot use files" in answer["failed"][0]["message"]


def test_the_command_prints_ids_or_one_document_and_counts_failures(estate):
    query = ("query", "terraform_data", "--stack", f"{PREFIX}-a", "--where")

    text = estate.run(*query, 'self.input.size == "t2.micro"')
    (found,) = estate.json(*query, 'self.input.size == "t2.micro"', "--json")["instances"]

    assert text.stdout == f"{PREFIX}-a/terraform_data.server[10]\n"
    assert "failed on 1 instance" in text.stderr and "terraform_data.bare: " in text.stderr
    assert found["values"]["input"] == {"size": "t2.micro", "tags": ["web"], "key": "planted-key-a"}
    assert estate.json(*query, "false", "--json") == {"instances": [], "failed": []}
    assert "no stack" not in estate.run(*query, "false").stderr
    assert "no stack matches nope" in estate.run("query", "*", "--stack", "nope").stderr


def test_pages_follow_each_other_within_a_tokens_scope(estate, served):
    holder, listed, after = served.holder(f"{PREFIX}-b"), [], ""
    for _ in range(4):
        page = holder.get(f"instances?type=terraform_data&limit=4&after={after}").json
        listed += ids(page)
        after = page["cursor"]

    names = ["terraform_data.bare", "terraform_data.copy", *SERVERS]
    assert (listed, after) == ([f"-b/{name}" for name in names], "")


@pytest.mark.parametrize(
    ("type_", "where"),
    [
        ("random_password", "length(self.result) == 20"),
        ("random_password", 'nonsensitive(self.result) != ""'),
        ("random_password", 'can(regex("^.", self.result))'),
        ("random_password", 'strcontains(jsonencode(self), "zzzzz")'),
        (
            "terraform_data",
            'startswith(self.input.key, "planted") || startswith(self.input.key, "u")',
        ),
        ("terraform_data", 'self.output.key != "planted-key-a"'),
        ("terraform_data", "tonumber(self.output.key) > 0"),
    ],
)
def test_without_the_right_secrets_and_their_copies_are_unknown(estate, served, type_, where):
    answer = served.holder(f"{PREFIX}-a").client.query(type_, where=where)

    assert answer["instances"] == []
    undecided = [item for item in answer["failed"] if item["address"] != "terraform_data.bare"]
    assert len(undecided) in (1, 12)
    assert all("depends on a secret" in item["message"] for item in undecided)


def test_without_the_right_the_rest_of_an_object_is_known_and_shown(estate, served):
    password = estate.client.query("random_password", stack=f"{PREFIX}-a")["instances"][0]["values"]
    reader, trusted = served.holder(f"{PREFIX}-a"), served.holder(f"{PREFIX}-a", "secrets")

    everything = reader.run("query", "*", "--json").stdout
    (found,) = reader.client.query("*", where='try(self.output.size, "") == "t2.micro"')[
        "instances"
    ]

    assert "planted" not in everything and everything.count('"address"') == 14
    assert password["result"] not in str(reader.client.query("*"))
    assert found["values"]["output"] == {
        "size": "t2.micro",
        "tags": ["web"],
        "key": "(sensitive value)",
    }
    assert trusted.client.query("random_password")["instances"][0]["values"] == password
