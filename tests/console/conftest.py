"""One real journal for the console's tests, with secrets and markup in every place they fit."""

import shutil
from types import SimpleNamespace

import pytest

from shadowplan.errors import RunFailedError
from shadowplan.journal.connection import redis_of
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.store import Append
from shadowplan.records.events import Call, Effect, Intent, IntentEvent, JobEvent
from shadowplan.replay.findings.store import Counted, Findings, Group
from shadowplan.replay.findings.verdicts import Cause, Finding, Sides, Verdict
from tests.support import parts
from tests.support.console import Console
from tests.support.project import Fleet, attributes
from tests.support.redis_server import RedisServer
from tests.support.sentry import SentryMock

MARKUP = "<img src=x onerror=alert(1)> & 'a' ?#%2F"
SECRET = "planted-secret"
PROVIDERS = {
    "random": {"source": "hashicorp/random", "version": "3.1.0"},
    "local": {"source": "hashicorp/local"},
}


def shop(image, folder):
    command = {"command": "echo planted | tr -d '\\n'; echo -output"}
    return {
        "terraform": {"required_providers": PROVIDERS},
        "variable": {
            "token": {"default": f"{SECRET}-{image}", "sensitive": True},
            "labels": {"default": {f"{SECRET}-key": "a"}, "sensitive": True},
        },
        "resource": {
            "random_password": {"db": {"length": 24, "min_upper": 2}},
            "random_pet": {
                "odd": {"for_each": {MARKUP: 1}, "keepers": {MARKUP: f"{MARKUP}\u202e{image}"}},
                "labelled": {"keepers": "${var.labels}", "provisioner": [{"local-exec": command}]},
            },
            "local_file": {
                "env": {
                    "filename": f"{folder}/env",
                    "content": "${random_password.db.result} ${var.token}",
                },
                "motd": {"filename": f"{folder}/motd", "content": "hello"},
            },
        },
        "output": {"token": {"value": "${var.token}", "sensitive": True}},
    }


def stack_of(**resources):
    return {"terraform": {"required_providers": PROVIDERS}, "resource": resources}


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    plugins = parts.plugin_dir(random=["3.1.0", "3.4.1"], local=parts.CURRENT["local"])
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        fleet = Fleet(tmp_path_factory.mktemp("site"), server.url, plugins)
        fleet.env["SHADOWPLAN_ALLOW_PROVISIONERS"] = "true"
        try:
            fleet.worker()
            found = SimpleNamespace(fleet=fleet, server=server, markup=MARKUP)
            _run_stacks(found)
            found.console = Console(fleet)
            with SentryMock() as sentry:
                env = {"SENTRY_DSN": sentry.dsn, "SHADOWPLAN_CONSOLE_URL": found.console.url}
                fleet.run(
                    "replay", "shop", "--candidate", "hashicorp/random@3.4.1", code=2, env=env
                )
            found.alert = sentry.events[0]
            with fleet.journal() as journal:
                _add_mishaps(journal)
            yield found
        finally:
            fleet.close()


def _run_stacks(site):
    client = site.fleet.client
    client.apply(shop("v1", site.fleet.folder), stack="shop").wait()
    state = client.state("shop")
    site.secrets = [SECRET, "planted-output", attributes(state)["random_password.db"]["result"]]
    client.push_state(state, stack="pushed").wait()
    (site.fleet.folder / "motd").unlink()
    site.refresh = client.refresh(stack="shop")
    site.refresh.wait()
    site.plan = client.plan(shop("v2", site.fleet.folder), stack="shop")
    site.plan.wait()
    site.big = client.apply(stack_of(random_pet={"web": {"count": 60}}), stack="many")
    site.big.wait()
    imported = stack_of(random_password={"old": {"length": 20}})
    client.import_("random_password.old", f"{SECRET}-id", imported, stack=MARKUP).wait()
    client.rollout(stack_of(random_pet={"web": {"count": 59}}), stack="man?")
    blocked = stack_of(
        local_file={"a": {"filename": f"{site.fleet.folder}/env/<b>", "content": "x"}}
    )
    site.failed = client.apply(blocked, stack="broken")
    with pytest.raises(RunFailedError):
        site.failed.wait()


def _add_mishaps(journal):
    """A create that its provider died in, and a group with a finding and no live shadow."""
    Feeds(journal).create_group("next", from_now=True)
    known = journal.head("shop", "random_password.db").state.applied
    call = Call(method="ApplyResourceChange", request={"planned_private": SECRET.encode()})
    doubt = Effect(intents={"t": Intent(run="", job="", step="create", unknown=True)})
    died = Call(method=call.method, request=call.request, failure="It crashed.", output=SECRET)
    events = [IntentEvent(call=call), JobEvent(schema=known.schema, calls=(died,), effect=doubt)]
    journal.append([Append(stack="shop", address="random_pet.lost", event=one) for one in events])
    cause = Cause(source="hashicorp/local", version="1", type="local_file", kind="arguments")
    sides = Sides(path="content", real=f'"{MARKUP}"', shadow="null")
    finding = Finding(cause=cause, input="config", message=MARKUP, sides=(sides,))
    job = {"stack": "shop", "address": "local_file.motd", "number": 1}
    findings = Findings(redis_of(journal), journal.keyring)
    findings.register(Group(name="next"))
    verdicts = [
        Verdict(outcome="mismatched", findings=(finding,), **job),
        Verdict(outcome="skipped", reason=MARKUP, **job),
    ]
    findings.count("next", map(Counted, verdicts))
    findings.register(Group(name="blind", one_off=True))
    findings.count("blind", [Counted(verdicts[1])])


OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Install Chromium, such as with `apt-get install chromium`."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    page = browser.new_page()
    yield page
    page.close()
