"""Pull requests that would stop a recorded stack's tool, and their harmless neighbours.

The answers in the tables are those of the tools themselves.
"""

from types import SimpleNamespace

import pytest

from shadowplan.config.backend_files import find_backend_files
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.inputs import Sources
from shadowplan.config.load import load_config
from shadowplan.config.repository import find_repository
from shadowplan.encoding import is_read_by_tools
from shadowplan.replay.preview.encryption import compare_encryption
from shadowplan.replay.preview.obstacles import opentofu_features
from shadowplan.replay.preview.versions import PreviewedVersion
from tests.support.checkouts import IGNORED, versions_file
from tests.support.git import commit

PLAIN = 'method "unencrypted" "plain" {}'
KMS = 'key_provider "aws_kms" "a" {{ kms_key_id = "{}" }}'
WITH_KMS = 'method "aes_gcm" "a" { keys = key_provider.aws_kms.a }'


def key(name="a", passphrase="a long enough passphrase", more=""):
    return f"""
        key_provider "pbkdf2" "{name}" {{
          passphrase = "{passphrase}"
          {more}
        }}
        method "aes_gcm" "{name}" {{ keys = key_provider.pbkdf2.{name} }}
        """


def state(method="aes_gcm.a", fallback="", more=""):
    fallback = fallback and f"fallback {{ method = method.{fallback} }}"
    return f"state {{\nmethod = method.{method}\n{fallback}\n{more}\n}}"


def encryption(*blocks):
    return "\n".join(["terraform {\nencryption {", *blocks, "}\n}"]) if blocks else ""


def version(blocks, **facts):
    sources = Sources(files={"main.tf": encryption(*blocks)}, **facts)
    return PreviewedVersion(None, None, load_config(sources.inline_bundle()), sources, {}, {})


def outcome(old, new, **facts):
    context = SimpleNamespace(records=SimpleNamespace(graph=lambda: None))
    stack = SimpleNamespace(
        name="a", context=context, control=version(old, **facts), candidate=version(new)
    )
    change = compare_encryption(stack)
    if change.problems:
        return "error"
    return "not covered" if change.gap else "clear"


ENCRYPTED = [key(), state()]
ALIAS = 'encrypted_metadata_alias = "key_provider.pbkdf2.a"'
MIGRATING = [key(), PLAIN, state(fallback="unencrypted.plain")]
ROTATED = [key("b", "another long passphrase"), state("aes_gcm.b", "aes_gcm.a")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([], ENCRYPTED, "error"),
        ([], MIGRATING, "clear"),
        ([], [key(), "plan { method = method.aes_gcm.a }"], "clear"),
        ([], [key(), PLAIN, state("aes_gcm.a", "unencrypted.plain", "enforced = true")], "error"),
        (MIGRATING, ENCRYPTED, "clear"),
        (ENCRYPTED, [], "error"),
        (ENCRYPTED, [key(passphrase="another long passphrase"), state()], "error"),
        (ENCRYPTED, [key("b"), state("aes_gcm.b")], "error"),
        (ENCRYPTED, [key("b", more=ALIAS), state("aes_gcm.b")], "clear"),
        (ENCRYPTED, [key(more="iterations = 300000"), state()], "clear"),
        (ENCRYPTED, [key(), *ROTATED], "clear"),
        (ENCRYPTED, ROTATED, "error"),
        (ENCRYPTED, [key(), "state { enforced = true }"], "error"),
        # No key service is asked, so this one is not OpenTofu's answer.
        ([KMS.format(1), WITH_KMS, state()], [KMS.format(2), WITH_KMS, state()], "not covered"),
    ],
)
def test_an_encryption_block_must_still_open_the_state(old, new, expected):
    assert outcome(old, new) == expected


def test_encryption_that_the_environment_adds_to_is_not_covered():
    assert outcome([], ENCRYPTED, encryption_variable=True) == "not covered"


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [
        (encryption(*MIGRATING), True),
        ('locals { a = "a" }\nterraform {\nbackend "local" { path = local.a }\n}', True),
        ('terraform {\nbackend "local" { path = "a" }\n}', False),
        ('provider "random" {\nalias = "a"\nfor_each = {}\n}', True),
        ('resource "terraform_data" "a" {\nlifecycle { enabled = true }\n}', True),
        ('resource "terraform_data" "a" { count = 1 }', False),
    ],
)
def test_terraform_refuses_what_only_opentofu_has(text, is_refused):
    config = load_config(Sources(files={"main.tf": text}).inline_bundle())
    assert any(opentofu_features(config)) == is_refused


@pytest.mark.parametrize(
    ("name", "encoding", "is_read"),
    [
        ("main.tf", "utf-8-sig", True),
        ("main.tf", "utf-16", False),
        ("terraform.tfvars", "utf-8-sig", True),
        ("main.tf.json", "utf-8", True),
        ("main.tf.json", "utf-8-sig", False),
    ],
)
def test_the_tools_take_a_byte_order_mark_only_in_hcl(name, encoding, is_read):
    assert is_read_by_tools(name, "{}".encode(encoding)) == is_read


def test_backend_files_are_found_by_their_content(tmp_path):
    files = {
        "app/common.conf": 'bucket = "states"\nregion = "north"',
        "other/common.conf": 'bucket = "states"\nregion = "north"',
        "envs/prod.json": '{"key": "prod"}',
        "envs/dev.hcl": 'bucket = "states"\nkey = "dev"',
        "envs/prod.tfvars": 'key = "prod"\nsize = 1',
        "README.md": "The key is prod.",
    }
    commit(tmp_path, files)
    settings = {"bucket": "states", "key": "prod", "region": "north", "workspace_key_prefix": None}

    assert find_backend_files(find_repository(tmp_path), "app", "s3", settings) == {
        "app/common.conf": {"bucket": "states"},
        "envs/prod.json": {"key": "prod"},
    }


def test_each_is_a_finding_of_the_check(recorded):
    block = 'terraform {{\nbackend "local" {{ {} }}\n}}'
    files = {
        "main.tf": 'variable "size" { default = 1 }\nresource "terraform_data" "a" {}',
        "backend.tf": block.format(""),
        "envs/prod.hcl": 'path = "prod.tfstate"',
        "envs/test.hcl": 'path = "test.tfstate"',
    }
    production = recorded(files)
    production.tofu().init("-backend-config=envs/prod.hcl")
    production.apply()

    stopping = {
        "envs/prod.hcl": 'path = "other.tfstate"',
        "encryption.tf": encryption(*ENCRYPTED),
        "more.tf.json": "\ufeff{}",
        "size.auto.tfvars.json": "\ufeff{}",
    }
    report = production.preview(production.pull_request(stopping), code=2)
    errors = {finding["file"]: finding["message"] for finding in report["findings"]}
    assert errors.keys() == stopping.keys() - {"envs/prod.hcl"} | {"backend.tf"}, report.text
    assert "envs/prod.hcl would name another state" in errors["backend.tf"]
    assert "long enough" not in report.text

    harmless = {
        "envs/test.hcl": 'path = "x"',
        "envs/prod.hcl": None,
        "backend.tf": block.format('path = "prod.tfstate"'),
        "encryption.tf": encryption(*MIGRATING),
        "more.tf": "\ufefflocals {}",
    }
    production.preview(production.pull_request(harmless), code=0)
    report = production.preview(production.pull_request({"envs/prod.hcl": None}), code=1)
    assert list(report.not_covered) == [""], report.text


def test_without_its_lock_file_a_tool_takes_the_newest_provider(recorded):
    pinned = {"versions.tf": versions_file({"random": "3.1.0"})}
    main = 'resource "random_password" "db" {\nlength = 12\nmin_upper = 2\n}'
    production = recorded(pinned | {"main.tf": main})
    production.tofu().init()
    loose = {"versions.tf": versions_file({"random": "< 3.5"})}
    production.commit(loose | {".gitignore": IGNORED.replace(LOCK_FILE, "")})
    production.apply()

    report = production.preview(production.pull_request({LOCK_FILE: None}))
    assert report.changes == {"random_password.db": "replace"}, report.text
    assert list(report.not_covered) == [""], report.text
    production.preview(production.pull_request(pinned | {LOCK_FILE: None}), code=0)
