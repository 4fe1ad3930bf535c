import re
from pathlib import Path

import msgspec
import pytest

from shadowplan import InputError
from shadowplan.settings import Settings, load_settings


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "shadowplan.toml"


def test_the_environment_overrides_the_file(file):
    file.write_text('lease_seconds = 5\nconcurrency = 3\ncustomizers = ["a:b"]\n')
    settings = load_settings(
        {
            "SHADOWPLAN_LEASE_SECONDS": "1.5",
            "SHADOWPLAN_CUSTOMIZERS": "c:d, e:f,",
            "SHADOWPLAN_PLUGIN_DIRS": "/a,b:/c",
            "SHADOWPLAN_BROKER_URL": "",
            "SHADOWPLAN_SERVICE_HOST": "made up by a platform",
            "SHADOWPLAN_CONSOLE_PORT": "made up for a service named shadowplan-console",
            "SHADOWPLAN_FINDINGS_PORT": "the same",
            "SENTRY_DSN": "http://key@127.0.0.1/1",
        }
    )
    assert (settings.lease_seconds, settings.concurrency) == (1.5, 3)
    assert (settings.customizers, settings.plugin_dirs) == (("c:d", "e:f"), ("/a,b", "/c"))
    assert settings.embedded and settings.sentry_dsn


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_as_editors_save_it(file, encoding, newline):
    file.write_bytes(f'# é{newline}environment = "préprod"{newline}'.encode(encoding))
    assert load_settings({}).environment == "préprod"


@pytest.mark.parametrize(
    ("text", "environ", "words"),
    [
        ("lease_secs = 1", {}, 'shadowplan.toml.*lease_secs.*mean "lease_seconds"'),
        ("[[rate_limits]]\nconcurency = 1", {}, r'rate_limits\[0\].concurency.*"concurrency"'),
        ("[[rate_limits]]\ntypes = 'a'", {}, "needs concurrency or calls_per_second"),
        ("[retention]\nday = 1", {}, 'mean "days"'),
        ("[retention]\ncustomizers = ['a:b']", {}, "Move it above the first table"),
        ("[policies]\ndeny = ['delete']", {}, r"policies: .*\[\[policies\]\]"),
        ("customizers = 'a:b'", {}, "customizers: .*in square brackets"),
        ("[[policies]]\ndeny = ['destroy']", {}, r"deny\[0\]: .*Use delete or replace"),
        ("", {"SHADOWPLAN_LOG_LEVEL": "DEBUG"}, "Use debug or info or"),
        ("", {"SHADOWPLAN_ALLOW_PROVISIONERS": "yes"}, "Use true or false"),
        ("", {"SHADOWPLAN_POLICIES": "a"}, "SHADOWPLAN_POLICIES: .*only in shadowplan.toml"),
        ("", {"SHADOWPLAN_CONFG": "a"}, 'mean "SHADOWPLAN_CONFIG"'),
        ("concurrency = 0", {}, "shadowplan.toml: concurrency"),
        ("concurrency = ", {}, "not valid TOML.*end of document"),
        ("concurrency =\u00a01", {}, "line 1, column 14"),
        ("", {"SHADOWPLAN_LEASE_SECONDS": "soon"}, "SHADOWPLAN_LEASE_SECONDS"),
        ("", {"SHADOWPLAN_JOURNAL_URI": "x"}, 'mean "SHADOWPLAN_JOURNAL_URL"'),
        ("", {"SHADOWPLAN_CONFIG": "missing.toml"}, "missing.toml"),
    ],
)
def test_a_mistake_names_its_place_and_the_near_name(file, text, environ, words):
    file.write_text(text)
    with pytest.raises(InputError, match=words):
        load_settings(environ)


def test_a_tilde_that_names_no_user_stays_as_it_is():
    assert load_settings({"SHADOWPLAN_PLUGIN_DIRS": "~plugins"}).install_dir.name == "~plugins"


def test_settings_never_print_their_secrets():
    assert "hunter2" not in repr(load_settings({"SHADOWPLAN_KEY": "hunter2"}))


def test_every_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    named = set(re.findall(r"`\[*(\w+)\]*`", page))
    assert {field.name for field in msgspec.structs.fields(Settings)} <= named


@pytest.mark.parametrize(
    ("environ", "said"),
    [
        ({"SHADOWPLAN_JOURNAL_URL_FILE": ""}, "set and empty"),
        ({"SHADOWPLAN_KEY": "a", "SHADOWPLAN_KEY_FILE": "b"}, "Unset one"),
    ],
)
def test_a_doubtful_secret_file_is_refused(environ, said):
    with pytest.raises(InputError, match=said):
        load_settings(environ)
