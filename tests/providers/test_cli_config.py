"""The CLI configuration. Where a case is put to `tofu` too, both must do the same."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from shadowplan.errors import ShadowplanError
from shadowplan.providers.cache import cache_dir
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.mirror import PLATFORM
from tests.support import parts
from tests.support.provider_registry import BINARY, VERSIONS, MockSite, run_init, zipped

STACK = 'terraform {\nrequired_providers {\nwidget = { source = "acme/widget" }\n}\n}'
WIDGET = "registry.opentofu.org/acme/widget"
HOST = 'host "registry.opentofu.org" { services = { "providers.v1" = "URL/v1/" } }\n'
LOGIN = json.dumps({"credentials": {"registry.opentofu.org": {"token": "login"}}})
HELPER = {
    ".terraform.d/helper.tfrc": 'credentials_helper "vault" { args = ["--from", "safe",] }',
    ".terraform.d/plugins/terraform-credentials-vault": (
        '#!/bin/sh\necho "{\\"token\\": \\"$2.$3.$4\\"}"'
    ),
}


def credentials(token, host="Registry.OpenTofu.org"):
    return f'// A comment\ncredentials "{host}" {{\n  token = "{token}" # More\n}}\n'


@pytest.fixture
def home(mock, folder, tmp_path, monkeypatch):
    """Returns a function that writes files into an empty home folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_dir().parent))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CHECKPOINT_DISABLE", "1")
    # Should a tool miss the `host` block, its request ends here.
    monkeypatch.setenv("HTTPS_PROXY", mock.url)
    for name in ("TF_CLI_CONFIG_FILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    Path("main.tf").write_text(STACK)

    def write(files):
        for name, text in files.items():
            path = tmp_path / "home" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("URL", mock.url))
            path.chmod(0o700)

    return write


def tofu_init():
    command = [parts.program("opentofu"), "init", "-no-color", "-input=false"]
    return subprocess.run(command, env=os.environ, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("files", "variables", "token"),
    [
        ({".terraformrc": HOST + credentials("old")}, {}, "old"),
        ({".tofurc": HOST + credentials("new"), ".terraformrc": credentials("old")}, {}, "new"),
        (
            # tofu picks at random between two spellings of one host, so both files use one.
            {
                ".tofurc": HOST + credentials("main", "registry.opentofu.org"),
                ".terraform.d/credentials.tfrc.json": LOGIN,
            },
            {},
            "login",
        ),
        (
            {"xdg/opentofu/tofurc": HOST, "xdg/opentofu/credentials.tfrc.json": LOGIN},
            {"XDG_CONFIG_HOME": "home/xdg"},
            "login",
        ),
        (
            {"named.tfrc": HOST, ".terraform.d/credentials.tfrc.json": LOGIN},
            {"TF_CLI_CONFIG_FILE": "home/named.tfrc"},
            None,
        ),
        ({".tofurc": HOST + credentials("file")}, {"TF_TOKEN_registry_opentofu_org": "env"}, "env"),
        ({".tofurc": HOST, **HELPER}, {}, "safe.get.registry.opentofu.org"),
        ({".tofurc": HOST + credentials("file"), **HELPER}, {}, "file"),
    ],
)
def test_a_registry_gets_the_token_that_tofu_sends(
    mock, home, monkeypatch, files, variables, token
):
    home(files)
    for name, value in variables.items():
        monkeypatch.setenv(name, os.path.abspath(value) if "/" in value else value)
    assert "Installed acme/widget 1.1.0" in run_init()
    ours = mock.seen.pop(VERSIONS)
    tofu_init()
    assert ours == mock.seen[VERSIONS] == (token and f"Bearer {token}")


@pytest.mark.parametrize(
    ("methods", "version"),
    [
        ("filesystem_mirror { path = MIRROR }", "1.0.5"),
        ("filesystem_mirror { path = MIRROR }\ndirect {}", "1.1.0"),
        ('filesystem_mirror { path = MIRROR }\ndirect { exclude = ["acme/*"] }', "1.0.5"),
        ('filesystem_mirror { path = MIRROR, include = ["*/*/*"] }', "1.0.5"),
        ('filesystem_mirror { path = MIRROR, include = ["other/*"] }', None),
        ('filesystem_mirror { path = "nowhere" }', None),
        ('dev_overrides { "acme/other" = "/tmp" }\nfilesystem_mirror { path = MIRROR }', "1.0.5"),
    ],
)
def test_provider_installation_picks_what_it_picks_under_tofu(
    mock, home, folder, place, tmp_path, methods, version
):
    place(tmp_path / "mirror", WIDGET, "1.0.5")
    methods = methods.replace("MIRROR", json.dumps(str(tmp_path / "mirror")))
    home({".tofurc": f"{HOST}provider_installation {{\n{methods}\n}}"})
    if version:
        assert f"Installed acme/widget {version}" in run_init()
        Path(".terraform.lock.hcl").unlink()
    else:
        with pytest.raises(ShadowplanError, match=WIDGET):
            run_init()
    assert bool(mock.seen) == (version == "1.1.0")
    theirs = tofu_init()
    assert f"acme/widget v{version}" in theirs.stdout if version else theirs.returncode


def test_a_provider_in_the_users_plugin_folder_is_not_downloaded(mock, home, place, tmp_path):
    home({".tofurc": HOST})
    place(tmp_path / "home/.terraform.d/plugins", WIDGET, "1.0.5")
    assert "Installed acme/widget 1.0.5" in run_init() and not mock.seen


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_network_mirror_is_used_with_its_token_and_its_hashes(mock, home, folder, is_sound):
    package = zipped(BINARY, content="mirrored")
    listed = hashlib.sha256(package if is_sound else b"another").hexdigest()
    with MockSite() as mirror:
        archives = {PLATFORM: {"url": "widget.zip", "hashes": [f"zh:{listed}"]}}
        mirror.pages = {
            f"/m/{WIDGET}/index.json": {"versions": {"1.0.0": {}}},
            f"/m/{WIDGET}/1.0.0.json": {"archives": archives},
            f"/m/{WIDGET}/widget.zip": package,
        }
        settings = {
            "credentials": {mirror.url.removeprefix("http://"): {"token": "mirror"}},
            "provider_installation": [{"network_mirror": [{"url": f"{mirror.url}/m/"}]}],
        }
        home({".terraform.d/company.tfrc.json": json.dumps(settings)})
        if is_sound:
            run_init("--registry-url", mock.url)
            assert Path(Catalog([folder]).find("acme/widget").command[0]).read_text() == "mirrored"
        else:
            with pytest.raises(ShadowplanError, match="does not match the checksums"):
                run_init()
    assert set(mirror.seen.values()) == {"Bearer mirror"} and not mock.seen


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('provider_installation {\n  direct {\n  token = "hunter2"\n  = }', r"\.tofurc:4: "),
        ('{"credentials": "hunter2",\n}', r"\.tofurc:2: "),
        ("provider_installation { network_mirror {} }", "has no `url`"),
        ('provider_installation { network_mirror { url = "http://a.invalid/" } }', "not HTTPS"),
        ("provider_installation {\noci_mirror {}\ndirect {}\n}", "its oci_mirror"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_not_bypassed(mock, home, text, message):
    home({".tofurc": text})
    with pytest.raises(ShadowplanError, match=message) as refused:
        run_init("--registry-url", mock.url)
    assert "hunter2" not in str(refused.value) and not mock.seen
