"""docker-compose.yml, with each service run as a local process in place of a container."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from shadowplan import Client
from shadowplan.journal.connection import connect
from shadowplan.journal.keyring import Keyring, new_key
from shadowplan.providers.environment import child_environment
from shadowplan.replay.findings.store import Findings
from tests.support import parts
from tests.support.ports import free_port
from tests.support.sentry import SentryMock
from tests.support.servers import ROOT, path_with
from tests.support.waiting import until

SERVERS = ("redis", "findings")
STAGING = ("shadow", "shadow-candidate", "staging-console")


def compose_config(folder, variables, *profiles):
    """The services, as docker-compose resolves them from a copy of the deployment's files."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "config", folder / "config", ignore=shutil.ignore_patterns(".env"))
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    options = [part for profile in profiles for part in ("--profile", profile)]
    done = subprocess.run(
        [parts.program("docker-compose"), *options, "config", "--format", "json"],
        cwd=folder,
        env={"HOME": str(folder)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def filled_example(**given):
    """config/env.example, filled in as its comments say."""
    example = dict(re.findall(r"^(\w+)=(.*)$", (ROOT / "config/env.example").read_text(), re.M))
    words = {name: os.urandom(24).hex() for name in example if name.endswith(("PASSWORD", "TOKEN"))}
    key = new_key()
    given |= {"SHADOWPLAN_KEY": key, "SHADOW_KEY": Keyring(key).shadow_keys()}
    assert given.keys() <= example.keys()
    return example | words | given


class Deployment:
    """Host names become loopback ports, and each mount the place that its source has here."""

    def __init__(self, folder, services):
        self.services, self.processes, self._folder = services, {}, folder
        self.ports = {name: free_port() for name in services}
        self._path = f"{Path(sys.executable).parent}{os.pathsep}{path_with(folder)}"

    def start(self, name):
        service = self.services[name]
        command = service.get("entrypoint") or ["shadowplan", *service["command"]]
        if name in SERVERS:
            command = [*command, "--bind", "127.0.0.1", "--port", "6379"]
        with (self._folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                **self._invocation(name, command), stdout=log, stderr=log
            )

    def run(self, name, *command):
        return subprocess.run(**self._invocation(name, command), capture_output=True, text=True)

    def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        done = self.run(name, *(["sh", "-c"] if kind == "CMD-SHELL" else []), *command)
        assert "Usage" not in done.stderr, done.stderr
        return done.returncode == 0

    def await_health(self, name):
        def healthy():
            assert self.processes[name].poll() is None, self.log(name)
            return self.is_healthy(name)

        until(healthy, 120, f"{name} to be healthy")

    def follow(self, name, event):
        """The page that an alert links to."""
        link = urlsplit(event["extra"]["console"])
        assert [str(link.port)] == [port["published"] for port in self.services[name]["ports"]]
        token = self.services[name]["environment"]["SHADOWPLAN_CONSOLE_TOKEN"]
        with closing(HTTPConnection("127.0.0.1", self.ports[name])) as console:
            headers = {"Authorization": f"Bearer {token}", "Host": link.netloc}
            console.request("GET", f"{link.path}?{link.query}", headers=headers)
            response = console.getresponse()
            assert response.status == 200
            return response.read().decode()

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def environment(self, name):
        given = self.services[name]["environment"]
        return {variable: self._local(name, value) for variable, value in given.items()}

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def _invocation(self, name, command):
        work = self._folder / "work" / name
        work.mkdir(parents=True, exist_ok=True)
        image = {
            "PATH": self._path,
            "SHADOWPLAN_PLUGIN_DIRS": str(parts.plugin_dir(**parts.CURRENT)),
            **({"TMPDIR": str(work)} if name in SERVERS else {}),
        }
        return {
            "args": [self._local(name, part) for part in command],
            "env": child_environment() | image | self.environment(name),
            "cwd": work,
        }

    def _local(self, name, text):
        for server in self.services.keys() & SERVERS:
            text = text.replace(f"@{server}:6379", f"@127.0.0.1:{self.ports[server]}")
        text = re.sub(r"(?<![:\w])(6379|8640)\b", str(self.ports[name]), text)
        for mount in self.services[name]["volumes"]:
            if mount["type"] == "bind":
                text = text.replace(mount["target"], mount["source"])
        return text.replace("0.0.0.0", "127.0.0.1")


@pytest.fixture(scope="module")
def resolved(tmp_path_factory):
    variables = filled_example(CANDIDATE="hashicorp/random@3.9.0")
    folder = tmp_path_factory.mktemp("compose")
    return compose_config(folder, variables, "staging", "candidate", "tools"), variables


def test_with_no_env_file_there_is_no_password_key_or_token(tmp_path):
    services = compose_config(tmp_path, {})

    assert sorted(services) == ["console", "redis", "scheduler", "worker"]
    for service in services.values():
        for name, value in service["environment"].items():
            assert not value or name == "SHADOWPLAN_CONFIG" or ":@redis" in value


def test_every_service_restarts_is_checked_is_not_root_and_is_not_published(resolved):
    assert re.search(r"^USER [1-9]", (ROOT / "config/Dockerfile").read_text(), re.M)
    for name, service in resolved[0].items():
        assert "/" not in service["image"]
        assert service.get("user") == ("redis" if name in SERVERS else None)
        published = [port["host_ip"] for port in service.get("ports", ())]
        assert published == ["127.0.0.1"] * name.endswith("console")
        if name != "cli":
            assert service["restart"] == "unless-stopped" and service["healthcheck"]["test"]
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or Path(mount["source"]).is_file()


def test_staging_gets_no_secret_of_production_and_no_broker(resolved):
    services, variables = resolved
    for name in (*STAGING, "findings"):
        written = json.dumps(services[name])
        secrets = ("SHADOWPLAN_KEY", "PRODUCTION_PASSWORD", "CONSOLE_TOKEN")
        assert not any(variables[secret] in written for secret in secrets)
        assert "BROKER" not in written
    for name in STAGING:
        assert not services[name]["networks"].keys() & services["worker"]["networks"].keys()


def test_the_services_take_an_apply_through_to_alerts_in_sentry(tmp_path, api):
    with SentryMock() as production, SentryMock() as staging:
        variables = filled_example(SENTRY_DSN=production.dsn, STAGING_SENTRY_DSN=staging.dsn)
        variables["CANDIDATE"] = "hashicorp/restapi@3.0.0"
        services = compose_config(tmp_path, variables, "staging", "candidate")
        deployment = Deployment(tmp_path, services)
        with (tmp_path / "config/staging/shadowplan.toml").open("a") as settings:
            settings.write('\n[[policies]]\ndeny = ["delete"]\n')  # The change that is on trial.
        try:
            start_all(deployment)
            apply_and_fail(deployment, api)
            production.wait_for(lambda: "Apply failed" in production.text, 120)
            staging.wait_for(lambda: staging.events, 120)
            assert "restapi_object" in json.dumps(staging.events[0])
            assert "Apply failed" not in staging.text
            for name, sentry in (("console", production), ("staging-console", staging)):
                assert "restapi_object" in deployment.follow(name, sentry.events[0])
            until(lambda: candidate_has_matched(deployment), 120)
            check_doctors_and_stop(deployment)
        finally:
            deployment.close()


def start_all(deployment):
    others = sorted(deployment.services.keys() - set(SERVERS))
    for group in (SERVERS, others):
        for name in group:
            deployment.start(name)
        for name in group:
            deployment.await_health(name)


def apply_and_fail(deployment, api):
    given = deployment.environment("worker")
    with Client(journal_url=given["SHADOWPLAN_JOURNAL_URL"], key=given["SHADOWPLAN_KEY"]) as client:
        client.apply(api.stack("a", "b"), stack="shop").wait()
        api.fail("create", "c")
        with pytest.raises(Exception, match=r"restapi_object\.c"):
            client.apply(api.stack("a", "c"), stack="shop").wait()
    assert api.names() == ["a"]


def candidate_has_matched(deployment):
    given = deployment.environment("shadow-candidate")
    findings = Findings(connect(given["SHADOWPLAN_FINDINGS_URL"]), Keyring(given["SHADOWPLAN_KEY"]))
    return any(one.group.candidate and one.counts["matched"] for one in findings.groups())


def check_doctors_and_stop(deployment):
    for name, levels in (("worker", {"ok"}), ("shadow", {"ok", "note"})):
        done = deployment.run(name, "shadowplan", "doctor", "--json")
        checks = json.loads(done.stdout)["checks"]
        assert {check["level"] for check in checks} == levels, done.stdout
        assert {"acl", "key", "providers", "sentry"} <= {check["name"] for check in checks}
    replayed = deployment.run("shadow", "shadowplan", "replay", "--json", "--max-skipped", "100%")
    assert (replayed.returncode, replayed.stderr) == (2, "")
    stopping = [name for name in deployment.processes if name not in SERVERS]
    for name in stopping:
        deployment.processes[name].terminate()
    for name in stopping:
        assert deployment.processes[name].wait(60) == 0, deployment.log(name)
        assert "Redis" not in deployment.log(name)
    assert not any(map(deployment.is_healthy, ("worker", "shadow", "console")))
    deployment.processes["findings"].terminate()
    assert deployment.processes["findings"].wait(60) == 0
    assert not deployment.is_healthy("findings")
