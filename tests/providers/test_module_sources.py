"""Fetching modules, and sharing `.terraform/modules` with `tofu`."""

import base64
import io
import json
import zipfile
from pathlib import Path

import pytest

from shadowplan.config.gather import gather
from shadowplan.config.module_sources import parse_source
from shadowplan.errors import ShadowplanError
from tests.support import git
from tests.support.provider_registry import DISCOVERY, run_init
from tests.support.tofu import Tofu

MANIFEST = Path(".terraform/modules/modules.json")
# Each source, and what OpenTofu 1.11.5 notes for it.
NOTED = {
    "git@127.0.0.1:a/n.git?ref=release/1": "git::ssh://git@127.0.0.1/a/n.git?ref=release%2F1",
    "git@127.0.0.1:a/n.git//m/?ref=v1&depth=1": "git::ssh://git@127.0.0.1/a/n.git//m?depth=1&ref=v1",
    "git::https://127.0.0.1/n?ref=r/1&depth=1": "git::https://127.0.0.1/n?ref=r/1&depth=1",
    "git::https://127.0.0.1/n.git//./m": "git::https://127.0.0.1/n.git//m",
    "git::https://127.0.0.1/n.git//.?ref=v1": "git::https://127.0.0.1/n.git//.?ref=v1",
    "git::https://127.0.0.1/n.git//a/../b": "git::https://127.0.0.1/n.git//b",
    "github.com/a/b/c/d//e?ref=r/1": "git::https://github.com/a/b.git//c/d/e?ref=r/1",
    "/srv/mod//./x": "file:///srv/mod//x",
    "s3-eu-west-1.amazonaws.com/b/k.zip?v=3": "s3::https://s3-eu-west-1.amazonaws.com/b/k.zip?v=3",
    "b.s3-eu-west-1.amazonaws.com/k.zip//m": "s3::https://s3-eu-west-1.amazonaws.com/b/k.zip//m",
    "b.s3.eu-west-1.amazonaws.com/a/k.zip": "s3::https://s3.eu-west-1.amazonaws.com/b/a/k.zip",
    "s3::b.s3.amazonaws.com/k.zip": "s3::https://s3.amazonaws.com/b/k.zip",
    "s3::https://b.s3.amazonaws.com/k.zip": "s3::https://b.s3.amazonaws.com/k.zip",
    "www.googleapis.com/storage/v1/b/k.zip": "gcs::https://www.googleapis.com/storage/v1/b/k.zip",
    "acme/net/any//./m": "registry.opentofu.org/acme/net/any//m",
    "registry.terraform.io/acme/net/any": "registry.terraform.io/acme/net/any",
}


def call(source, name="m"):
    return f'module "{name}" {{ source = "{source}" }}\n'


def module_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as package:
        package.writestr("outer/inner/main.tf", 'output "a" { value = 1 }')
    return buffer.getvalue()


@pytest.mark.parametrize(("written", "noted"), NOTED.items())
def test_what_tofu_installed_is_found_and_noted_in_its_spelling(folder, written, noted):
    Path("main.tf").write_text(call(written))
    (MANIFEST.parent / "m").mkdir(parents=True)
    (MANIFEST.parent / "m/main.tf").write_text("")
    entry = {"Key": "m", "Source": noted, "Dir": ".terraform/modules/m"}
    MANIFEST.write_text(json.dumps({"Modules": [entry]}))
    assert gather(".").bundle.modules["m"].folder == ".terraform/modules/m"
    assert str(parse_source(written)) == noted


def test_tofu_takes_our_manifest_and_would_have_written_the_same(folder, tmp_path):
    git.commit(tmp_path / "remote", {"m/main.tf": call("../n/", "n"), "n/main.tf": ""})
    git.git(tmp_path / "remote", "branch", "release/1")
    remote = f"git::file://{tmp_path}/remote//./m?ref=release/1&depth=1"
    git.commit(tmp_path, {".gitignore": "remote", "shared/main.tf": call(remote, "remote")})
    tool = Tofu(tmp_path / "root", tmp_path)
    (tool.folder / "main.tf").write_text(call("./../shared/"))
    run_init("root")
    ours = json.loads(("root" / MANIFEST).read_text())["Modules"]
    tool.run("validate")
    tool.run("get", "-update")
    theirs = json.loads(("root" / MANIFEST).read_text())["Modules"]
    assert ours == sorted(theirs, key=lambda entry: entry["Key"])


@pytest.mark.parametrize(
    "pages",
    [
        {"/download": {"location": "/m.zip//outer", "size": 7, "signed": {"by": None}}},
        {"/download": ("X-Terraform-Get", "/hop"), "/hop": ("X-Terraform-Get", "URL/m.zip//outer")},
        {
            "/download": {"location": "URL/page//outer"},
            "/page": b'<html><meta name="terraform-get" content="URL/m.zip"></html>',
        },
    ],
    ids=["further fields", "a second header", "a meta tag"],
)
def test_a_registrys_answers_are_followed_as_tofu_follows_them(mock, folder, tmp_path, pages):
    listed = [{"versions": [{"version": "1.0.0"}]}, {"versions": [{"version": "9.0.0"}]}]
    mock.pages = {
        DISCOVERY: {"modules.v1": "/v1/"},
        "/v1/acme/net/any/versions": {"modules": listed},
        "/v1/acme/net/any/1.0.0/download": "/download",
        "/m.zip": module_zip(),
    }
    for path, page in pages.items():
        if isinstance(page, bytes):
            mock.pages[path] = page.replace(b"URL", mock.url.encode())
        else:
            mock.pages[path] = type(page)(json.loads(json.dumps(page).replace("URL", mock.url)))
    Path("main.tf").write_text(call("acme/net/any//inner") + 'output "a" { value = module.m.a }')
    assert "Fetched module.m 1.0.0" in run_init("--registry-url", mock.url)
    tool = Tofu(tmp_path, tmp_path)
    with open(tool.env["TF_CLI_CONFIG_FILE"], "a") as settings:
        services = f'services = {{ "modules.v1" = "{mock.url}/v1/" }}'
        settings.write(f'host "registry.opentofu.org" {{ {services} }}')
    tool.run("validate")
    tool.run("get", "-update")
    assert gather(".").bundle.modules["m"].files[0].endswith("inner/main.tf")


@pytest.mark.parametrize("page", [("X-Terraform-Get", "./hop"), ("X-Terraform-Get", "file:///etc")])
def test_a_referral_in_a_circle_or_to_this_machine_is_refused(mock, folder, page):
    mock.pages["/hop"] = page
    Path("main.tf").write_text(call(f"{mock.url}/hop"))
    with pytest.raises(ShadowplanError, match=r"more than 10 times|neither git nor an archive"):
        run_init()


@pytest.mark.parametrize(("in_url", "login"), [("", "me:netrc"), ("you:p%40ss@", "you:p@ss")])
def test_an_archive_gets_the_login_that_tofu_sends(
    mock, folder, tmp_path, monkeypatch, in_url, login
):
    host = mock.url.removeprefix("http://")
    Path("netrc").write_text(f"machine {host} login me password netrc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("TF_TOKEN_127_0_0_1", "for registries only")
    mock.pages["/m.zip"] = module_zip()
    Path("main.tf").write_text(call(f"http://{in_url}{host}/m.zip//outer/inner"))
    run_init()
    ours = mock.seen.pop("/m.zip")
    Tofu(tmp_path, tmp_path).run("get", "-update")
    assert ours == mock.seen["/m.zip"] == f"Basic {base64.b64encode(login.encode()).decode()}"
