"""One journal is recorded by the sound engine. Each fault is then planted, and must show."""

from importlib import import_module

import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN
from shadowplan.lifecycle import provider as rpc
from shadowplan.lifecycle.exchange import Dialogue
from shadowplan.lifecycle.jobs import ImportJob, Lifecycle, ProvisionJob, RefreshJob
from shadowplan.sdk import Attribute, Block
from shadowplan.values.codec import NULL
from tests.support.machines import Machine, error
from tests.support.recording import SECRET, RecordingBench, provisioner
from tests.support.replayed import replay_everything, replay_report


class Firewall(Machine):
    schema = Machine.schema | {
        "rule": Block(
            {"port": Attribute(int, optional=True), "ref": Attribute(str, computed=True)},
            nesting="set",
        )
    }

    def create(self, data):
        super().create(data)
        data.set("rule", [one | {"ref": f"r{one['port']}"} for one in data.get("rule")])


def record():
    bench = RecordingBench(Firewall, plan_destroy=True)
    for method, field in ((rpc.PLAN, "planned_private"), (rpc.APPLY, "private")):
        bench.bend[method] = keeping_private(field)
    first = {"zone": "a", "size": 1, "name": "n", "name_prefix": "p"}
    rules = {"rule": [{"port": 22}, {"port": 80}]}
    stored = bench.create(**first)
    bench.diff(bench.create(**rules), {"rule": [{"port": 80}]})
    update = first | {"size": 2}
    bench.apply("update", bench.diff(stored, update), update, dependencies=("machine.b",))
    bench.diff(stored, first | {"name": "m", "name_prefix": "q"}, ignore=["name"])
    bench.diff(stored, first | {"zone": "b", "size": 2}, ignore=["size"])
    bench.diff(stored, first | {"zone": UNKNOWN}, lifecycle=Lifecycle(create_before_destroy=True))
    bench.diff(stored, None, lifecycle=Lifecycle(prevent_destroy=True))
    bench.diff(replace(stored, tainted=True), first)
    bench.diff(replace(stored, build="older"), first)
    bench.diff(None, {"name": SECRET}, sensitive=[("name",)])
    bench.apply("update", bench.diff(stored, update), first | {"size": 3})
    bench.run(ImportJob, id="m-1")
    bench.run(ProvisionJob, stored=stored, provisioners=(provisioner("true"),))
    bench.remote["m-1"] = {"size": 9}
    bench.run(RefreshJob, stored=stored)
    bench.apply("delete", bench.diff(stored, None))
    planned = bench.diff(None, {})
    bench.add(rpc.APPLY, diagnostics=error())
    bench.apply("create", planned, {})
    planned = bench.diff(None, {"size": 1})
    bench.answer_with(rpc.APPLY, "new_state", size=5)
    bench.apply("create", planned, {"size": 1})
    return bench


def keeping_private(field):
    return lambda response: response | {field: field.encode()}


@pytest.fixture(scope="module")
def bench():
    return record()


@pytest.fixture
def journal(journal, bench):
    bench.write(journal)
    return journal


def around(target, change):
    """Replace `module.name` of the engine by `change(original, *arguments)`."""

    def plant(monkeypatch):
        module, name = target.split(".")
        folder = "" if module in ("engine", "objects") else "steps."
        module = import_module(f"shadowplan.lifecycle.{folder}{module}")
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: change(original, *a, **k))

    return plant


def sending(wanted, change):
    """Have the engine send one method by `change(send, request)`."""

    def plant(monkeypatch):
        original = Dialogue.send

        def send(self, method, request):
            if method != wanted:
                return original(self, method, request)
            return change(lambda sent: original(self, method, sent), request)

        monkeypatch.setattr(Dialogue, "send", send)

    return plant


def dropping(method, field):
    return sending(method, lambda send, request: send(request | {field: None}))


def forgetting(method, field):
    return sending(method, lambda send, request: send(request) | {field: b""})


def by_prefix(original, block, lifecycle, **values):
    written = lifecycle.ignore_changes
    names = tuple(name for name in block.attributes if written and name.startswith(written))
    return original(block, replace(lifecycle, ignore_changes=names), **values)


def nothing(*_, **__):
    return None


FAULTS = {
    "validation is skipped": (sending(rpc.VALIDATE, lambda *_: {}), "unreplayed-call"),
    "the provider is not validated": (
        sending(rpc.VALIDATE_PROVIDER, lambda *_: {}),
        "unreplayed-call",
    ),
    "the refresh is skipped": (around("reading.read", lambda _, __, live: live), "unreplayed-call"),
    "another build's state is not upgraded": (
        around("reading._own_value", lambda _, e, s: e.block.codec.from_json(s.attributes)),
        "unreplayed-call",
    ),
    "provisioners are skipped": (around("engine.provision", nothing), "unreplayed-call"),
    "an apply is sent twice": (
        sending(rpc.APPLY, lambda send, request: [send(request), send(request)][0]),
        "unexpected-call",
    ),
    "a changed plan is applied": (
        around("applying._require_agreement", nothing),
        "unexpected-call",
    ),
    "private data is lost on the way to a read": (dropping(rpc.READ, "private"), "arguments"),
    "private data is lost on the way to a plan": (dropping(rpc.PLAN, "prior_private"), "arguments"),
    "planned private data is not applied": (dropping(rpc.APPLY, "planned_private"), "arguments"),
    "an apply's private data is not stored": (forgetting(rpc.APPLY, "private"), "result"),
    "an apply gets no prior state": (
        sending(rpc.APPLY, lambda send, request: send(request | {"prior_state": NULL})),
        "arguments",
    ),
    "an import asks for another id": (
        sending(rpc.IMPORT, lambda send, request: send(request | {"id": request["id"].upper()})),
        "arguments",
    ),
    "ignore_changes matches by prefix": (around("planning.ignore_changes", by_prefix), "arguments"),
    "ignore_changes does nothing": (
        around("planning.ignore_changes", lambda *_, config, **__: config),
        "arguments",
    ),
    "a set element takes the first partner": (
        around(
            "proposed._take_partner", lambda *given: given[-3].pop(min(given[-3], default=0), None)
        ),
        "arguments",
    ),
    "computed values are not carried over": (
        around("planning.proposed_new", lambda *_, config, **__: config),
        "arguments",
    ),
    "a replacement becomes an update": (
        around("planning.filter_replace_paths", lambda *_, **__: ((), [])),
        "unreplayed-call",
    ),
    "create_before_destroy is forgotten": (
        around("planning._action", lambda act, _, *a, **k: act(Lifecycle(), *a, **k)),
        "result",
    ),
    "taint is forgotten": (
        around("engine.plan", lambda plan, *a, **k: plan(*a, **k | {"tainted": False})),
        "arguments",
    ),
    "prevent_destroy is forgotten": (around("engine.check_prevent_destroy", nothing), "result"),
    "a failed create is not tainted": (
        around("applying._apply", lambda apply, *a: apply(*a) and False),
        "result",
    ),
    "an inconsistent result is accepted": (
        around("outcome.compatibility_problems", lambda *_, **__: []),
        "result",
    ),
    "dependencies are not stored": (around("applying._adopt", nothing), "result"),
    "sensitive marks are dropped": (
        around("objects.sensitive_paths", lambda paths, block, value, _: paths(block, value, ())),
        "result",
    ),
    "a destroy is not planned": (
        sending(rpc.PLAN, lambda send, request: {} if request["config"] == NULL else send(request)),
        "unreplayed-call",
    ),
    "the engine raises": (around("reading.normalize_blocks", lambda *_: 1 / 0), "crash"),
}


def test_the_sound_engine_matches_its_own_journal(journal, bench):
    assert replay_everything(journal).counts == {"matched": len(bench.events)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(journal, monkeypatch, fault):
    plant, kind = FAULTS[fault]
    plant(monkeypatch)
    report = replay_report(journal)
    assert kind in {cause.kind for cause in report.mismatched}
    assert (kind == "crash") == any(cause.kind == "crash" for cause in report.mismatched)
    assert SECRET not in repr(report.document())
    with pytest.raises(AssertionError):
        replay_everything(journal)
