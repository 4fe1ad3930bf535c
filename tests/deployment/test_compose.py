"""docker-compose.yml, with each service run as a local process in place of a container."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from redis import RedisError

from shadowplan import Client
from shadowplan.journal.connection import connect
from shadowplan.journal.urls import locate
from shadowplan.providers.environment import child_environment
from shadowplan.records.keyring import new_key
from tests.support import parts
from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.sentry import SentryMock
from tests.support.servers import ROOT, path_with
from tests.support.waiting import until

SERVERS = ("redis", "findings")
STAGING = ("shadow", "shadow-candidate", "staging-console")
TENANT, TENANTS = Path(__file__).with_name("tenant"), 20
VETO = "tests.deployment.rules:no_roles"
PROVIDERS = {
    "random": ["3.1.0", "3.4.1"],
    "tls": ["4.1.0", "4.2.0"],
    "postgresql": "1.26.0",
    "restapi": "3.0.0",
}


def compose_config(folder, variables, *profiles, overlay=""):
    """The services, as docker-compose resolves them from a copy of the deployment's files."""
    files = [shutil.copy(ROOT / name, folder) for name in ("docker-compose.yml", overlay) if name]
    shutil.copytree(ROOT / "config", folder / "config", ignore=shutil.ignore_patterns(".env"))
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    options = [part for profile in profiles for part in ("--profile", profile)]
    options += [part for file in files for part in ("--file", file)]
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
    given |= {"SHADOWPLAN_KEY": key}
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
            if self.is_healthy(name):
                return True
            time.sleep(0.5)  # Each check starts a command, which would slow the service's start.
            return False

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
            "SHADOWPLAN_PLUGIN_DIRS": str(parts.plugin_dir(**PROVIDERS)),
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


def test_staging_gets_no_password_of_production_and_no_broker(resolved):
    services, variables = resolved
    for name in (*STAGING, "findings"):
        written = json.dumps(services[name])
        secrets = ("PRODUCTION_PASSWORD", "CONSOLE_TOKEN")
        assert not any(variables[secret] in written for secret in secrets)
        assert "BROKER" not in written
        assert (variables["SHADOWPLAN_KEY"] in written) == (name != "findings")
    for name in STAGING:
        assert not services[name]["networks"].keys() & services["worker"]["networks"].keys()


@pytest.mark.timeout(600)
def test_the_services_take_tenants_through_to_alerts_in_sentry(tmp_path, api):
    with SentryMock() as production, SentryMock() as staging, Postgres() as database:
        variables = filled_example(SENTRY_DSN=production.dsn, STAGING_SENTRY_DSN=staging.dsn)
        variables["CANDIDATE"] = "hashicorp/random@3.4.1"
        services = compose_config(tmp_path, variables, "staging", "candidate")
        deployment = Deployment(tmp_path, services)
        candidate = services["shadow-candidate"]
        candidate["command"] += ["--candidate", "hashicorp/tls@4.2.0"]
        services["shadow"]["environment"]["SHADOWPLAN_CUSTOMIZERS"] = VETO  # The rule on trial.
        services["shadow"]["environment"]["PYTHONPATH"] = str(ROOT)
        candidate["environment"]["PGPASSWORD"] = database.password
        try:
            start_all(deployment)
            apply_and_fail(deployment, api, database)
            production.wait_for(lambda: "Apply failed" in production.text, 120)
            harmed = {"postgresql_role", "random_password", "tls_self_signed_cert"}
            staging.wait_for(
                lambda: harmed <= {e["tags"].get("resource_type") for e in staging.events}, 180
            )
            assert "Apply failed" not in staging.text and "not-covered" not in staging.text
            assert "restapi_object" in deployment.follow("console", production.events[0])
            shown = deployment.follow("staging-console", staging.events[0])
            assert staging.events[0]["tags"]["resource_type"] in shown
            check_coverage(deployment)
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


def apply_and_fail(deployment, api, database):
    given = deployment.environment("worker")
    with Client(journal_url=given["SHADOWPLAN_JOURNAL_URL"], key=given["SHADOWPLAN_KEY"]) as client:
        shared = {"port": database.port, "admin_password": database.password}
        for run in [
            client.apply(TENANT, stack=f"t{n}", variables=shared | {"name": f"tenant_{n}"})
            for n in range(TENANTS)
        ]:
            run.wait()
        client.apply(api.stack("a", "b"), stack="shop").wait()
        api.fail("create", "c")
        with pytest.raises(Exception, match=r"restapi_object\.c"):
            client.apply(api.stack("a", "c"), stack="shop").wait()
    assert api.names() == ["a"]


def check_coverage(deployment):
    """Every job with a result, and every instance."""
    candidates = ("--candidate", "hashicorp/random@3.4.1", "--candidate", "hashicorp/tls@4.2.0")
    jobs, instances = (
        json.loads(deployment.run(name, "shadowplan", "replay", "--json", *more).stdout)
        for name, more in (("shadow", ()), ("shadow-candidate", candidates))
    )
    assert (jobs["skipped"], instances["skipped"]) == (0, 0), (jobs, instances)
    assert Counter((one["address"], one["kind"]) for one in instances["findings"]) == {
        ("random_password.this", "replace"): TENANTS,
        ("postgresql_role.this", "update"): TENANTS,
        ("tls_self_signed_cert.this", "replace"): TENANTS,
    }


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


def test_the_sentinel_overlay_points_every_service_at_the_sentinels(tmp_path):
    variables, profiles = filled_example(), ("staging", "candidate", "tools")
    services = compose_config(tmp_path, variables, *profiles, overlay="docker-compose.sentinel.yml")
    urls = [one["environment"].get("SHADOWPLAN_JOURNAL_URL") for one in services.values()]
    assert {len(locate(url).sentinels) for url in filter(None, urls)} == {3}
    data = [
        v["source"] for one in services.values() for v in one["volumes"] if v["target"] == "/data"
    ]
    assert len(set(data)) == len(data) == 7
    assert not any(variables["REPLICATION_PASSWORD"] in json.dumps(services[n]) for n in STAGING)


@pytest.mark.slow
def test_the_overlays_scripts_and_users_carry_a_failover(tmp_path):
    def start(name, script, port, **own):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        first = {"FIRST_PRIMARY": "127.0.0.1", "FIRST_PORT": str(ports[0]), "TMPDIR": str(folder)}
        command = ["sh", ROOT / "config" / script, "--bind", "127.0.0.1", "--port", str(port)]
        env = {"PATH": path} | variables | first | own
        processes.append(subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL))

    def replicas_of_primary():
        with suppress(RedisError):
            return client.info("replication").get("connected_slaves"), client.info()["tcp_port"]

    variables, path, processes = filled_example(), path_with(tmp_path), []
    ports, login = [free_port() for _ in range(6)], variables["PRODUCTION_PASSWORD"]
    watchers = ",".join(f"127.0.0.1:{port}" for port in ports[3:])
    options = f"sentinel_username=watcher&sentinel_password={variables['SENTINEL_PASSWORD']}"
    client = connect(f"redis+sentinel://production:{login}@{watchers}/journal/0?{options}")
    try:
        for at, port in enumerate(ports[:3]):
            start(f"node-{at}", "start-redis.sh", port, NODE="localhost" if at else "127.0.0.1")
        for at, port in enumerate(ports[3:]):
            start(f"sentinel-{at}", "start-sentinel.sh", port)
        until(lambda: replicas_of_primary() == (2, ports[0]))
        known = [tmp_path / f"sentinel-{at}/sentinel.conf" for at in range(3)]
        until(lambda: all(one.read_text().count("sentinel known-") == 4 for one in known))
        processes[0].kill()
        until(lambda: replicas_of_primary() in [(1, port) for port in ports[1:3]], 120)
        start("node-0", "start-redis.sh", ports[0], NODE="127.0.0.1")
        until(lambda: replicas_of_primary() in [(2, port) for port in ports[1:3]], 120)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_image_has_git_and_its_first_process_holds_no_secret(tmp_path):
    image = (ROOT / "config/Dockerfile").read_text()
    assert re.search(r"apt-get install .* git .*tini", image) and 'entrypoint.sh"]' in image
    assert "init: true" not in (ROOT / "docker-compose.yml").read_text()
    (program := tmp_path / "shadowplan").write_text(
        '#!/bin/sh\nprintf "%s|%s|" "$SHADOWPLAN_KEY" "$1"; cd /proc/$PPID; cat environ fd/3'
    )
    program.chmod(0o700)
    path = f"{tmp_path}:{parts.program('tini').parent}:{os.environ['PATH']}"
    env = {"PATH": path, "SHADOWPLAN_KEY": "planted 'key' $x", "SENTRY_DSN": "planted"}
    command = ["sh", ROOT / "config/entrypoint.sh", "worker"]
    key, word, first = subprocess.run(command, env=env, capture_output=True).stdout.split(b"|", 2)
    assert (key, word) == (b"planted 'key' $x", b"worker")
    assert b"PATH=" in first and b"planted" not in first
