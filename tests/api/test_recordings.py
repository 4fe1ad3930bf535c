"""A recording that comes by token may say anything, and must gain nothing by it."""

import pytest
from msgspec.structs import replace

from shadowplan import InputError
from shadowplan.config.inputs import Sources
from shadowplan.config.repository import RepositoryId
from shadowplan.fleet.driving.remote_states import RemoteStates
from shadowplan.journal.links import Graph, put_links
from shadowplan.journal.stacks import update_stack_record
from shadowplan.planning.links import StackLinks, target_of
from shadowplan.providers.grants import WORKERS_OWN
from shadowplan.service.attention import GetAttention
from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Caller
from shadowplan.service.recording.links import Dependency, RecordedLinks
from shadowplan.service.recording.model import RecordedRun
from shadowplan.service.recording.writing import RecordRun
from shadowplan.settings import RemoteState, load_settings
from tests.support.state_server import StateServer, state_of

OUTPUTS = b'{"vpc": {"value": "one", "type": "string"}}'


@pytest.fixture
def backend(served):
    with Backend(load_settings(journal_url=served.fleet.url, key=served.fleet.key)) as backend:
        yield backend


def record(service, stack, repository, unit, dependencies=(), outputs=OUTPUTS, place=""):
    run = RecordedRun(
        instances=[],
        schemas=[],
        setups=[],
        versions={},
        unwatched=[],
        objects_before={},
        serial_before=0,
        serial=1,
        lineage=stack,
        is_empty=False,
        outputs=outputs,
        wrote_state=True,
        targeted=False,
        changes_nothing=False,
    )
    links = RecordedLinks(place, RepositoryId(repository), dependencies)
    service.call(RecordRun(stack, run.pack(), unit=unit, links=links))


def token_for(backend, pattern):
    caller = Caller(name="ci", stacks=(pattern,), rights=frozenset(["read", "record"]))
    return LocalService(backend, caller)


@pytest.mark.parametrize("first_by_key", [False, True])
def test_a_read_that_was_proven_is_not_so_for_another_repositorys_stack(
    backend, stack, first_by_key
):
    key, token = LocalService(backend), token_for(backend, f"{stack}-ours-*")
    ours, theirs, app = f"{stack}-ours-net", f"{stack}-theirs", f"{stack}-ours-app"

    def proofs():
        sources = Graph(backend.journal).sources_of(app)
        return {source: reads[0].proven for source, reads in sources.items()}

    record(key, theirs, theirs, "net")
    record(token, ours, ours, "net")
    record(key if first_by_key else token, app, ours, "app", (Dependency("net", "net"),))
    assert proofs() == {ours: True}

    record(token, app, theirs, "app", dependencies=None)

    assert proofs() == {theirs: False}


@pytest.mark.parametrize("is_proven", [False, True])
def test_a_token_is_told_that_its_stack_is_behind_a_hidden_one_only_if_it_really_read_that(
    backend, stack, is_proven
):
    key, token = LocalService(backend), token_for(backend, f"{stack}-app")
    record(key, f"{stack}-net", stack, "net")
    record(key if is_proven else token, f"{stack}-app", stack, "app", (Dependency("net", "net"),))

    record(key, f"{stack}-net", stack, "net", outputs=OUTPUTS.replace(b"one", b"two"))

    concerns = [found for found in token.call(GetAttention()).concerns if found.kind == "behind"]
    assert [found.stack for found in concerns] == [f"{stack}-app"] * is_proven
    assert f"{stack}-net" not in repr(concerns)


@pytest.mark.parametrize("outputs", [b'{"a": 1}', b'{"a": {}}', b"[]"])
def test_outputs_that_nobody_could_read_again_are_refused(backend, stack, outputs):
    with pytest.raises(InputError, match="not a recording"):
        record(token_for(backend, stack), stack, stack, "", outputs=outputs)
    assert backend.record(stack) is None


@pytest.mark.parametrize(
    ("by_key", "allowed", "seen"),
    [(False, False, "real"), (False, True, "one"), (True, False, "one")],
)
def test_a_token_that_claims_a_backend_feeds_no_reader_that_the_settings_do_not_allow(
    backend, stack, by_key, allowed, seen
):
    config = {"path": f"/{stack}.tfstate"}
    sources = Sources(cwd="/", states={config["path"]: OUTPUTS.replace(b"one", b"real")})
    _, place = target_of("local", config, "default", sources)
    for service in [LocalService(backend)] * by_key + [token_for(backend, stack)]:
        record(service, stack, stack, "", place=place)
    journal = backend.journal
    update_stack_record(journal, stack, lambda record: replace(record, recorded=False))
    rules = [RemoteState(stacks="victim", read=stack)] * allowed

    found = RemoteStates(journal, "victim", sources, rules).read(
        "local", config, "default", folder=None, grant=WORKERS_OWN
    )

    assert found.outputs["vpc"].value == seen and "abandoned" in found.warning


@pytest.mark.parametrize(
    ("claimant", "believed"), [("another team", "real"), ("own team", "one"), ("key", "one")]
)
def test_a_token_that_claims_a_backend_colours_no_other_teams_preview(
    served, backend, stack, claimant, believed
):
    def reading(*guesses):
        """It has an instance for each guess at the output that is right."""
        vpc = "data.terraform_remote_state.net.outputs.vpc"
        counts = {guess: {"count": f'${{{vpc} == "{guess}" ? 1 : 0}}'} for guess in guesses}
        return {
            "data": {"terraform_remote_state": {"net": {"backend": "http", "config": config}}},
            "resource": {"terraform_data": {"always": {}, **counts}},
        }

    client, reader, source = served.fleet.client, f"{stack}-app", f"{stack}-net"
    with StateServer() as server:
        server.answers["/net"], config = state_of(vpc="real"), {"address": f"{server.url}/net"}
        client.apply(reading(), stack=reader).wait()
    services = {
        "another team": token_for(backend, source),
        "own team": token_for(backend, f"{stack}-*"),
        "key": LocalService(backend),
    }
    _, place = target_of("http", config, "default", Sources())
    record(services[claimant], source, source, "", place=place)

    findings = client.preview(reading("real", "one"), stack=reader).json()["findings"]

    assert [finding["job"] for finding in findings] == [f"{reader}/terraform_data.{believed}[0]"]


@pytest.mark.parametrize(("recorded", "shown"), [("real", '"next"'), ("other", "known after")])
def test_a_claim_that_the_reader_has_not_borne_out_passes_on_only_unknown_values(
    served, backend, stack, recorded, shown
):
    client, reader, source = served.fleet.client, f"{stack}-app", f"{stack}-net"
    with StateServer() as server:
        server.answers["/net"], config = state_of(vpc="real"), {"address": f"{server.url}/net"}
        used = {"input": "${data.terraform_remote_state.net.outputs.vpc}"}
        read = {"terraform_remote_state": {"net": {"backend": "http", "config": config}}}
        client.apply(
            {"data": read, "resource": {"terraform_data": {"a": used}}}, stack=reader
        ).wait()
    client.apply({"output": {"vpc": {"value": recorded}}}, stack=source).wait()
    _, place = target_of("http", config, "default", Sources())
    put_links(backend.journal, source, StackLinks(place=place, place_by_token=True))

    report = client.preview({"output": {"vpc": {"value": "next"}}}, stack=source).json()

    (downstream,) = [found for found in report["findings"] if found["job"].startswith(reader)]
    assert shown in downstream["sides"][0]["shadow"]
