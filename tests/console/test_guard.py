import base64

import pytest

from shadowplan.errors import InputError
from shadowplan.settings import Settings
from shadowplan_workers.console.guard import allowed_names, check_exposure
from tests.support.console import Console

TOKEN = "a-long-enough-token"


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.fixture(scope="module")
def locked(site):
    env = {
        "SHADOWPLAN_CONSOLE_TOKEN": TOKEN,
        "SHADOWPLAN_CONSOLE_HOSTS": "Console.test:8443",
        "SHADOWPLAN_CONSOLE_URL": "https://alerts.test/",
    }
    return Console(site.fleet, env)


@pytest.mark.parametrize(
    ("host", "open_status", "locked_status"),
    [
        ("localhost:9000", 200, 200),
        ("LOCALHOST.", 200, 200),
        ("[::1]:80", 200, 200),
        ("192.0.2.7:8640", 400, 200),
        ("console.test", 400, 200),
        ("alerts.test", 400, 200),
        ("other.test", 400, 400),
        ("localhost.other.test", 400, 400),
        ("127.0.0.1.other.test", 400, 400),
        ("other.test@localhost", 400, 400),
        ("", 400, 400),
    ],
)
def test_only_known_host_headers_are_served(site, locked, host, open_status, locked_status):
    assert site.console.get("/stacks", Host=host).status == open_status
    assert locked.get("/stacks", Host=host, Authorization=f"Bearer {TOKEN}").status == locked_status


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (f"Bearer {TOKEN}", 200),
        (basic(f"anyone:{TOKEN}"), 200),
        ("", 401),
        (f"Bearer {TOKEN[:-1]}", 401),
        ("Bearer é", 401),
        (basic(f"{TOKEN}:"), 401),
        ("Basic é!", 401),
    ],
)
def test_a_token_once_set_guards_pages_and_metrics(locked, header, status):
    assert {locked.get(path, Authorization=header).status for path in ("/", "/metrics")} == {status}


def test_the_health_check_needs_no_token(locked):
    assert locked.get("/healthz").source == "ok\n"


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_it_is_read_only(site, method):
    assert site.console.get("/stack?name=shop", method).status == 405


@pytest.mark.parametrize("path", ["/", "/nothing", "/icon.svg"])
def test_every_answer_forbids_scripts_frames_and_other_hosts(site, path):
    policy = site.console.get(path).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "script" not in policy


@pytest.mark.parametrize(
    ("address", "token", "said"),
    [("0.0.0.0", "", "needs a token"), ("::", "", "needs a token"), ("::1", "short", "under 16")],
)
def test_an_address_that_others_can_reach_needs_a_good_token(address, token, said):
    with pytest.raises(InputError, match=said):
        check_exposure(address, Settings(console_token=token))
    check_exposure(address, Settings(console_token=TOKEN))


@pytest.mark.parametrize("written", ["*", "*.example.com", "http://", "[::1"])
def test_a_host_setting_that_names_no_host_is_refused(written):
    with pytest.raises(InputError, match="names no host"):
        allowed_names(Settings(console_hosts=(written,)), "127.0.0.1")


def test_the_command_refuses_a_taken_port_and_a_weak_token(site):
    assert "Give another" in site.fleet.run("web", "--port", site.console.port, code=1).text
    env = {"SHADOWPLAN_CONSOLE_TOKEN": "short"}
    assert "under 16" in site.fleet.run("web", "--port", 0, code=1, env=env).text
