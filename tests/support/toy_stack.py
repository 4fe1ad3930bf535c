"""A made-up provider's schemas, with every kind of attribute and block, and stacks read by it."""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from shadowplan.addresses import Address
from shadowplan.config.checks import check
from shadowplan.config.gather import gather, read_given
from shadowplan.planning.basis import basis_of
from shadowplan.planning.evaluation.bodies import config_of
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.memory import Memory
from shadowplan.planning.model import Goal
from shadowplan.planning.order.plan import first_phase
from shadowplan.planning.planner import Planner
from shadowplan.values.bridge import from_typed
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested, Schema
from shadowplan.values.wire_value import UNKNOWN, Typed, plain


def optional(notation, **flags):
    return AttributeSchema(notation=notation, optional=True, **flags)


RULE = BlockSchema(
    attributes={
        "port": AttributeSchema(notation="number", required=True),
        "note": optional("string"),
    }
)
ANY = BlockSchema(attributes={"any": optional("dynamic")})
THING = BlockSchema(
    attributes={
        "id": AttributeSchema(notation="string", computed=True),
        "text": optional("string"),
        "size": optional("number"),
        "flag": optional("bool"),
        "token": optional("string", sensitive=True),
        "any": optional("dynamic"),
        "anys": optional(["list", "dynamic"]),
        "names": optional(["list", "string"]),
        "zones": optional(["set", "string"]),
        "tags": optional(["map", "string"]),
        "pair": optional(["object", {"a": "string", "b": "number"}]),
        "routes": optional(["list", ["object", {"a": "string"}]]),
        "ports": AttributeSchema(nested=Nested(nesting="list", block=RULE), optional=True),
    },
    blocks={
        "rule": Nested(nesting="list", block=RULE, max_items=2),
        "grant": Nested(nesting="set", block=RULE),
        "named": Nested(nesting="map", block=RULE),
        "timeouts": Nested(
            nesting="single", block=BlockSchema(attributes={"create": optional("string")})
        ),
        "group": Nested(nesting="group", block=ANY),
        "loose": Nested(nesting="list", block=ANY),
    },
)
SETTINGS = BlockSchema(attributes={"region": optional("string"), "retries": optional("number")})


class ToySchemas:
    provider = Schema(block=SETTINGS)
    provider_meta = None
    resource_names = ("toy_thing",)
    data_source_names = ("toy_facts",)
    ephemeral_names = ()

    def __init__(self, source=""):
        pass

    def resource(self, name):
        return Schema(block=THING) if name == "toy_thing" else None

    def data_source(self, name):
        return Schema(block=THING) if name == "toy_facts" else None

    def ephemeral(self, name):
        return None


class ToyWorld:
    has_hooks = False
    schemas = ToySchemas
    note_secrets = list

    def written(self, question, place):
        return {}


class Known:
    """Resources' values, by block and key. Any other is unknown."""

    stage = "planned"

    def __init__(self, known):
        self._known = known

    def values(self, evaluation, resource, addresses):
        given = self._known.get(str(resource.address)) or {}
        whole = Typed(THING.type, UNKNOWN)
        return [from_typed(given.get(one.key, whole)) for one in addresses]


def read(source, stack="toy", name="main.tf.yaml", goal=None, environ=None, checked=True, **given):
    """The basis of a run on a checked stack, given as a file's text, a path or a dict."""
    with TemporaryDirectory() as folder, chdir(folder if isinstance(source, str) else "."):
        if isinstance(source, str):
            Path(name).write_bytes(source.encode())
            source = "."
        found = gather(source, read_given(**given), environ=environ or {})
    basis = basis_of(goal or Goal(stack), found.config, found.sources, ToyWorld())
    if checked:
        check(found.config, ToySchemas, lambda *_: ()).raise_any(basis.secrets())
        first_phase(planner_of(basis))
    return basis


def planner_of(basis, states=None):
    return Planner(basis, Memory(states or {}))


def evaluation(basis, known=None):
    return Evaluation(basis, Known(known or {}))


def things(**bodies):
    return {"resource": {"toy_thing": bodies}}


def config(basis, name="a", key=None, known=None):
    """A thing's decoded config as plain data, and its sensitive paths."""
    address = Address("managed", "toy_thing", name, key)
    resource = basis.config.resources[address.config]
    marked = config_of(evaluation(basis, known), resource, address).config
    return plain(THING.codec.decode(marked.value)), marked.sensitive
