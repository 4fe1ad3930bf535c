"""What `init` writes into a lock file, and which builds then pass it."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import pytest

from shadowplan.config.lock_file import read_locks
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.locks import locked_build
from shadowplan.providers.mirror import PLATFORM
from tests.support.provider_registry import BINARY, MockSite, run_init, zipped

LOCK = Path(".terraform.lock.hcl")
TERRAFORMS_ZIP = zipped(BINARY, content="Terraform's build")


def write_stack(folder=".", source="acme/widget"):
    Path(folder).mkdir(exist_ok=True)
    required = f'required_providers {{\nwidget = {{ source = "{source}" }}\n}}'
    Path(folder, "main.tf").write_text(f'terraform {{\n{required}\n}}\nprovider "widget" {{}}')


def lock_entry(host, version, package):
    hashes = f'hashes = ["zh:{hashlib.sha256(package).hexdigest()}"]'
    return f'provider "{host}/acme/widget" {{\nversion = "{version}"\n{hashes}\n}}\n'


def binary_that_runs(*folders):
    lock = read_locks(LOCK.read_bytes(), "", Problems())["acme/widget"]
    build = locked_build(Catalog(folders), "acme/widget", lock.version, lock.hashes, "")
    return Path(build.command[0])


def overwrite(binary):
    """Its size, inode and modification time stay as they were."""
    before = binary.stat()
    binary.write_text("x" * before.st_size)
    os.utime(binary, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def terraforms(mock, folder, monkeypatch):
    """Terraform's registry. `mock` stands for OpenTofu's, and their builds differ."""
    with MockSite() as site:
        site.publish("1.0.0", TERRAFORMS_ZIP)
        site.publish("1.1.0", TERRAFORMS_ZIP)
        blocks = [
            f'host "registry.{name}" {{ services = {{ "providers.v1" = "{url}/v1/" }} }}'
            for name, url in (("opentofu.org", mock.url), ("terraform.io", site.url))
        ]
        Path("hosts.tfrc").write_text("\n".join(blocks))
        monkeypatch.setenv("TF_CLI_CONFIG_FILE", "hosts.tfrc")
        yield site


@pytest.mark.parametrize("again", ["as locked", "with --upgrade", "with no lock file", "by name"])
def test_an_overwritten_binary_neither_passes_nor_gets_its_hash_added(mock, folder, again):
    write_stack()
    run_init("--registry-url", mock.url)
    before, binary = LOCK.read_text(), binary_that_runs(folder)
    overwrite(binary)
    with pytest.raises(InputError, match="has changed since"):
        binary_that_runs(folder)
    if again == "with no lock file":
        LOCK.unlink()
    options = {"with --upgrade": ["--upgrade"], "by name": ["--provider", "acme/widget"]}
    assert "is replaced" in run_init("--registry-url", mock.url, *options.get(again, []))
    assert LOCK.read_text() == before
    assert binary_that_runs(folder).read_text() == "content"


def test_an_overwritten_binary_from_another_installer_is_not_locked_by_an_upgrade(mock, folder):
    write_stack()
    run_init("--registry-url", mock.url)
    before, binary = LOCK.read_text(), binary_that_runs(folder)
    shutil.copytree(binary.parent, Path(".terraform/providers", *binary.parts[-6:-1]))
    shutil.rmtree(folder)
    overwrite(Path(".terraform/providers", *binary.parts[-6:]))
    run_init("--registry-url", mock.url, "--upgrade")
    assert LOCK.read_text() == before


def test_a_packed_mirrors_unpacked_copy_is_restored_when_overwritten(folder, own_cache):
    package = zipped(BINARY)
    packed = folder / "registry.opentofu.org/acme/widget"
    packed.mkdir(parents=True)
    (packed / f"terraform-provider-widget_1.0.0_{PLATFORM}.zip").write_bytes(package)
    LOCK.write_text(lock_entry("registry.opentofu.org", "1.0.0", package))
    overwrite(binary_that_runs(folder))
    assert binary_that_runs(folder).read_text() == "content"


def test_a_download_that_the_lock_file_does_not_have_is_not_installed(mock, folder):
    write_stack()
    LOCK.write_text(lock_entry("registry.opentofu.org", "1.1.0", b"another package"))
    with pytest.raises(InputError, match="none of the lock file's hashes"):
        run_init("--registry-url", mock.url)
    assert not list(folder.rglob(BINARY))
    run_init("--registry-url", mock.url, "--lock-installed")
    assert binary_that_runs(folder).read_text() == "content"


def test_a_second_folder_locks_every_platform_without_asking_the_registry(mock, folder):
    for name in ("first", "second"):
        write_stack(name)
        mock.seen.clear()
        run_init(name, "--registry-url", mock.url)
    assert not mock.seen
    assert ("second" / LOCK).read_text() == ("first" / LOCK).read_text()
    assert f"zh:{'0' * 64}" in ("second" / LOCK).read_text()


@pytest.mark.parametrize("options", [[], ["--upgrade"]])
def test_a_lock_file_of_terraforms_gets_the_builds_of_its_registry(
    mock, terraforms, folder, options
):
    for version in ("1.0.0", "1.1.0"):
        run_init("--provider", f"acme/widget@{version}")
    write_stack()
    LOCK.write_text(lock_entry("registry.terraform.io", "1.0.0", TERRAFORMS_ZIP))
    run_init(*options)
    binary = binary_that_runs(folder)
    assert binary.read_text() == "Terraform's build"
    assert binary.parts[-3] == ("1.1.0" if options else "1.0.0")
    assert re.findall('provider "(.*)"', LOCK.read_text()) == ["registry.terraform.io/acme/widget"]
    assert hashlib.sha256(mock.pages["/1.1.0.zip"]).hexdigest() not in LOCK.read_text()
    assert len(list(folder.rglob(BINARY))) == 3


def test_a_source_that_names_terraforms_registry_is_taken_from_there(terraforms, folder):
    write_stack(source="registry.terraform.io/acme/widget")
    run_init()
    assert binary_that_runs(folder).read_text() == "Terraform's build"
    assert 'provider "registry.terraform.io/acme/widget"' in LOCK.read_text()


def test_a_lock_file_of_both_tools_keeps_both_entries_apart(mock, terraforms, folder):
    run_init("--provider", "registry.terraform.io/acme/widget")
    write_stack()
    LOCK.write_text(
        lock_entry("registry.opentofu.org", "1.1.0", mock.pages["/1.1.0.zip"])
        + lock_entry("registry.terraform.io", "1.1.0", TERRAFORMS_ZIP)
    )
    before = LOCK.read_text()
    assert run_init() == "Found acme/widget 1.1.0\n"
    assert LOCK.read_text() == before
    assert binary_that_runs(folder).read_text() == "Terraform's build"
