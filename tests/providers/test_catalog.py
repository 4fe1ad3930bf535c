import os
import sys
import zipfile

import pytest

from shadowplan.errors import InputError
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.mirror import PLATFORM

pytestmark = pytest.mark.usefixtures("own_cache")

TERRAFORM = "registry.terraform.io/hashicorp/random"
OPENTOFU = "registry.opentofu.org/hashicorp/random"


@pytest.fixture
def catalog(tmp_path, place):
    place(tmp_path / "a", TERRAFORM, "3.1.0")
    place(tmp_path / "a", TERRAFORM, "9.0.0", platform="plan9_mips")
    place(tmp_path / "b", OPENTOFU, "3.10.0")
    place(tmp_path / "b", OPENTOFU, "3.9.0")
    return Catalog([tmp_path / "a", tmp_path / "absent", tmp_path / "b"])


@pytest.mark.parametrize(
    ("source", "constraint", "prefer", "version"),
    [
        ("hashicorp/random", "", "", "3.10.0"),
        ("random", "< 3.10", "", "3.9.0"),
        (TERRAFORM, "~> 3.0", "3.1.0", "3.1.0"),
        ("Registry.OpenTofu.org/HashiCorp/random", ">= 3.9", "3.1.0", "3.10.0"),
    ],
)
def test_the_preferred_version_wins_while_allowed_and_else_the_newest(
    catalog, source, constraint, prefer, version
):
    build = catalog.find(source, constraint, prefer)
    assert (build.source, build.version) == ("hashicorp/random", version)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("random", "~> 3.0", "3.4.1"), r"init --provider hashicorp/random@3\.4\.1`.*--upgrade"),
        (("random", "~> 4.0"), r"/a, .*/b; found 3\.1\.0, 3\.9\.0, 3\.10\.0.*`shadowplan init`"),
        (("tls",), r"hashicorp/tls is not installed.*PLUGIN_DIRS\.$"),
        (("tls", "", "4.3.0"), r"init --provider hashicorp/tls@4\.3\.0`"),
        (("acme/python", "", "0.0.0"), r"acme/python is not installed.*`shadowplan init`"),
        (("randon",), 'Did you mean "hashicorp/random"'),
        (("acme/random",), 'Did you mean "hashicorp/random"'),
        (("../../etc",), "not a provider source"),
        (("random", "new"), "not a version constraint"),
        (("tls", "new"), "not a version constraint"),
    ],
)
def test_a_missing_provider_names_the_next_step(catalog, arguments, message):
    with pytest.raises(InputError, match=message):
        catalog.find(*arguments)


def test_a_provider_installed_or_replaced_later_is_noticed(catalog, tmp_path, place):
    before = catalog.find("random")
    place(tmp_path / "b", OPENTOFU, "3.10.0", "another binary")
    assert catalog.find("random").digest != before.digest
    place(tmp_path / "absent", TERRAFORM, "3.11.0")
    assert catalog.find("random").version == "3.11.0"


def test_a_digest_picks_among_builds_of_one_version(catalog, tmp_path, place):
    rebuilt = place(tmp_path / "b", OPENTOFU, "3.1.0", "rebuilt")
    digest = Catalog([tmp_path / "b"]).exact("random", "3.1.0").digest
    assert catalog.exact("random", "3.1.0").digest != digest
    assert catalog.exact("random", "3.1.0", digest).command == (str(rebuilt),)
    with pytest.raises(InputError, match="build feed is needed"):
        catalog.exact("random", "3.1.0", "feed")


def test_a_private_host_is_a_different_provider(tmp_path, place):
    place(tmp_path, "example.test/hashicorp/random", "1.0.0")
    assert not Catalog([tmp_path]).has("hashicorp/random")
    assert Catalog([tmp_path]).has("example.test/hashicorp/random")


def test_a_link_into_a_plugin_cache_is_followed(tmp_path, place):
    binary = place(tmp_path / "shared", OPENTOFU, "3.9.0")
    link = tmp_path / ".terraform/providers" / OPENTOFU / "3.9.0" / PLATFORM
    link.parent.mkdir(parents=True)
    link.symlink_to(binary.parent)
    assert Catalog([tmp_path / ".terraform/providers"]).find("random").version == "3.9.0"


def test_a_packed_mirror_is_unpacked_into_the_cache(catalog, tmp_path, own_cache):
    packed = tmp_path / "a" / TERRAFORM / f"terraform-provider-random_4.0.0_{PLATFORM}.zip"
    packed.write_text("half a download")
    with pytest.raises(InputError, match="not a readable zip"):
        catalog.find("random")
    with zipfile.ZipFile(packed, "w") as package:
        package.writestr("terraform-provider-random_v4.0.0_x5", "binary")
    build = catalog.find("random")
    assert build.command[0].startswith(str(own_cache)) and os.access(build.command[0], os.X_OK)
    assert build.digest == catalog.exact("random", "3.1.0").digest


def test_a_cache_that_cannot_be_written_is_done_without(catalog, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert catalog.find("random").digest == "9a3a45d01531a20e"


def test_a_python_provider_is_found_without_importing_it(tmp_path, monkeypatch):
    (tmp_path / "acme_widgets.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    entries = {
        "acme/any": "acme_widgets:provider",
        "acme/fixed": "acme_widgets:provider@1.2.0",
        "acme/lost": "acme_lost.module:provider",
        "acme/odd": "acme_widgets",
    }
    catalog = Catalog([], entries)
    build = catalog.find("acme/any", "~> 7.0")
    assert build.command == (sys.executable, "-m", "shadowplan.sdk.serve", "acme_widgets:provider")
    assert catalog.exact("acme/any", "0.0.0", build.digest) == build
    assert catalog.find("acme/fixed", "~> 1.0").version == "1.2.0"
    for source, message in [("fixed", "at version"), ("lost", "PYTHONPATH"), ("odd", "Write it")]:
        with pytest.raises(InputError, match=message):
            catalog.find(f"acme/{source}", "~> 2.0")


def test_a_python_providers_build_covers_the_modules_that_it_imports(tmp_path, monkeypatch):
    files = {
        "acme_parts/__init__.py": "",
        "acme_parts/plugin.py": "import os\nfrom . import kinds",
        "acme_parts/kinds/__init__.py": "def late():\n    from ..api import call",
        "acme_parts/api.py": "import acme_helper, acme_parts.plugin",
        "acme_helper.py": "",
        "acme_parts/web.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    catalog, counted = Catalog([], {"acme/parts": "acme_parts.plugin:provider"}), []
    for name, text in list(files.items())[1:]:
        before = catalog.find("acme/parts")
        (tmp_path / name).write_text(f"{text}\n# edited")
        counted.append(catalog.find("acme/parts") != before)
    assert counted == [True, True, True, True, False]
