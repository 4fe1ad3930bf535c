import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pysequoia
import pytest

from shadowplan.errors import InputError, ShadowplanError
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.install import conda
from shadowplan.providers.install.cli_config import CliConfig
from shadowplan.providers.install.registry import Registry
from shadowplan.providers.mirror import ARCH, OS
from tests.support import parts
from tests.support.provider_registry import (
    BINARY,
    DISCOVERY,
    DOWNLOAD,
    VERSIONS,
    MockSite,
    run_init,
    zipped,
)


def from_mock(mock, *arguments, provider="acme/widget"):
    return run_init("--registry-url", mock.url, "--provider", provider, *arguments)


def test_the_newest_usable_version_is_installed(mock, folder):
    mock.publish("1.2.0", os_="plan9")
    mock.publish("1.3.0", protocol="4.0")
    mock.publish("1.4.0-beta")
    mock.publish("2.0.0")
    assert "Installed acme/widget 1.1.0" in from_mock(mock, provider="acme/widget@~> 1.0")
    assert os.access(Catalog([folder]).find("acme/widget").command[0], os.X_OK)
    files = sorted(path.name for path in folder.rglob("*") if path.is_file())
    assert files == ["LICENSE", f"{OS}_{ARCH}.receipt.json", BINARY]


def test_a_provider_in_any_folder_is_not_downloaded_again(mock, folder, place):
    place(Path(".terraform/providers"), "registry.opentofu.org/acme/widget", "1.0.0")
    assert from_mock(mock) == "Found acme/widget 1.0.0\n" and not mock.seen
    assert "Installed acme/widget 1.1.0" in from_mock(mock, "--upgrade")
    mock.seen.clear()
    assert from_mock(mock, "--upgrade") == "Found acme/widget 1.1.0\n"
    assert list(mock.seen) == [DISCOVERY, VERSIONS]


def test_addresses_are_resolved_against_where_a_redirect_led(mock, folder):
    download = mock.pages[DOWNLOAD] | {"download_url": "package.zip"}
    mock.pages |= {DISCOVERY: "/v1/found.json", "/v1/found.json": {"providers.v1": "./"}}
    mock.pages |= {DOWNLOAD: "/files/about.json", "/files/about.json": download}
    mock.pages["/files/package.zip"] = mock.pages.pop("/1.1.0.zip")
    assert "Installed acme/widget 1.1.0" in from_mock(mock)


def test_a_service_on_another_host_gets_the_token_and_its_warnings_show(mock, folder, monkeypatch):
    monkeypatch.setenv("TF_TOKEN_127_0_0_1", "token")
    mock.pages[VERSIONS]["warnings"] = ["It has moved."]
    with MockSite() as front:
        front.pages[DISCOVERY] = {"providers.v1": f"{mock.url}/v1/"}
        assert "Warning: acme/widget: It has moved." in from_mock(front)
    assert mock.seen[VERSIONS] == mock.seen[DOWNLOAD] == "Bearer token"


@pytest.mark.parametrize("signer", ["publisher", "stranger"])
def test_checksums_must_be_signed_by_a_key_that_the_registry_publishes(mock, folder, signer):
    keys = {name: pysequoia.Tsk.generate(name) for name in ("publisher", "stranger")}
    mock.pages["/signature"] = pysequoia.sign(
        keys[signer].signer(), mock.pages["/1.1.0.sums"], mode=pysequoia.SignatureMode.DETACHED
    )
    published = {"gpg_public_keys": [{"ascii_armor": str(keys["publisher"].extract_certificate())}]}
    mock.pages[DOWNLOAD] |= {"shasums_signature_url": "/signature", "signing_keys": published}
    if signer == "publisher":
        assert from_mock(mock).startswith("Installed")
    else:
        with pytest.raises(ShadowplanError, match="are not signed by a key"):
            from_mock(mock)
        assert not list(folder.rglob(BINARY))


def test_a_deleted_binary_is_installed_again(mock, folder):
    from_mock(mock)
    os.unlink(Catalog([folder]).find("acme/widget").command[0])
    assert "Installed acme/widget 1.1.0" in from_mock(mock)


def test_a_token_goes_to_the_registry_and_not_where_it_redirects(mock, folder, monkeypatch):
    monkeypatch.setenv("TF_TOKEN_127_0_0_1", "token")
    with MockSite() as storage:
        storage.pages["/blob"] = mock.pages["/1.1.0.zip"]
        mock.pages["/1.1.0.zip"] = f"{storage.url}/blob"
        from_mock(mock)
    assert set(mock.seen.values()) == {"Bearer token"} and storage.seen == {"/blob": None}


@pytest.mark.parametrize(
    ("path", "page", "message"),
    [
        (DISCOVERY, 404, "not a provider registry"),
        (DISCOVERY, {"modules.v1": "/"}, "not a provider registry"),
        (DISCOVERY, b"<html>", "did not answer as a provider registry"),
        (VERSIONS, 404, "has no provider acme/widget"),
        (VERSIONS, 401, "token in TF_TOKEN_127_0_0_1"),
        (VERSIONS, {"versions": [{"version": "../1"}]}, "Its latest: none"),
        (DOWNLOAD, {"filename": 7}, "did not answer as a provider registry"),
        ("/1.1.0.zip", 503, "status 503"),
        ("/1.1.0.zip", zipped(BINARY, "extra"), "does not match the checksums"),
        ("/1.1.0.sums", b"", "does not match the checksums"),
        ("/1.1.0.sums", b"abc  widget.zip", "does not match the checksums"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_registry_installs_nothing(mock, folder, path, page, message):
    mock.pages[path] = page
    with pytest.raises(ShadowplanError, match=message) as failed:
        from_mock(mock)
    assert "hunter2" not in str(failed.value)
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_the_download_document_must_agree_too_and_may_not_name_a_file(mock, folder, tmp_path):
    (tmp_path / "local.zip").write_bytes(mock.pages["/1.1.0.zip"])
    sound = mock.pages[DOWNLOAD]
    for change, message in [
        ({"shasum": "0" * 64}, "does not match"),
        ({"download_url": (tmp_path / "local.zip").as_uri()}, "not HTTPS"),
    ]:
        mock.pages[DOWNLOAD] = sound | change
        with pytest.raises(ShadowplanError, match=message):
            from_mock(mock)


@pytest.mark.parametrize(
    ("package", "message"),
    [
        (zipped(BINARY, "../../escaped"), "leads outside"),
        (zipped(BINARY, mode=0o120777), "holds a link"),
        (zipped("README"), "holds no terraform-provider-widget"),
        (b"not a zip", "not a readable zip"),
    ],
    ids=["escape", "link", "empty", "garbage"],
)
def test_an_unsound_package_installs_nothing(mock, folder, package, message):
    mock.publish("2.0.0", package)
    with pytest.raises(InputError, match=message):
        from_mock(mock)
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_a_registry_that_is_down_is_named(folder):
    with MockSite() as mock:
        pass
    with pytest.raises(ShadowplanError, match=f"Cannot fetch {mock.url}.*Connection refused"):
        from_mock(mock)


@pytest.mark.parametrize("url", ["http://a.invalid", "https://me:hunter2@a.invalid", "https://["])
def test_an_unsafe_registry_address_is_refused_before_any_request(url):
    with pytest.raises(InputError, match="must be like https") as failed:
        Registry(CliConfig({}), url)
    assert "hunter2" not in str(failed.value)


def test_a_stacks_providers_are_installed_from_conda_forge(folder):
    required = {"random": {"source": "registry.terraform.io/hashicorp/random", "version": "3.9.0"}}
    stack = {"terraform": {"required_providers": required}, "resource": {"random_pet": {"a": {}}}}
    Path("main.tf.json").write_text(json.dumps(stack))
    assert run_init("--from", "conda-forge").startswith("Installed hashicorp/random 3.9.0")
    assert run_init("--from", "conda-forge") == "Found hashicorp/random 3.9.0\n"


def test_a_version_that_conda_forge_lacks_lists_those_it_has(folder):
    with pytest.raises(InputError, match=r"no provider hashicorp/random 99\.0.*3\.9\.0"):
        run_init("--from", "conda-forge", "--provider", "random@99.0")


def test_racing_installs_agree_and_an_overwritten_copy_does_not_spread(own_cache, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        install = lambda _: conda.install_provider("null", "3.3.0", tmp_path / "a")  # noqa: E731
        [build] = set(threads.map(install, range(3)))
    Path(build.command[0]).write_text("overwritten in place")
    assert conda.install_provider("null", "3.3.0", tmp_path / "b").digest == build.digest


def test_what_is_cached_installs_without_rattler(builds, tmp_path):
    conda.install_provider("random", "3.9.0", tmp_path / "warm")
    parts.program("redis-server")
    code = (
        "import sys, pathlib; sys.modules['rattler'] = None\n"
        "from shadowplan.providers.install import conda\n"
        "print(conda.install_provider('random', '3.9.0', pathlib.Path(sys.argv[1])).digest)\n"
        "print((conda.install_program('redis-server') / 'bin/redis-server').exists())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "new"], text=True)
    assert printed.split() == [builds["random"].digest, "True"]
