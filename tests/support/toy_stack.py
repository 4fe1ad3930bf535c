"""A made-up provider's schemas, with every kind of attribute and block, and stacks read by it."""

from shadowplan.stack.check import check_stack
from shadowplan.stack.evaluate import Evaluator
from shadowplan.stack.parse import parse_stack
from shadowplan.stack.sources import Sources, read_sources
from shadowplan.values.schema import Attribute, Block, Nested, Schema
from shadowplan.values.value import plain


def optional(notation, **flags):
    return Attribute(notation=notation, optional=True, **flags)


RULE = Block(
    attributes={"port": Attribute(notation="number", required=True), "note": optional("string")}
)
ANY = Block(attributes={"any": optional("dynamic")})
THING = Block(
    attributes={
        "id": Attribute(notation="string", computed=True),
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
        "ports": Attribute(nested=Nested(nesting="list", block=RULE), optional=True),
    },
    blocks={
        "rule": Nested(nesting="list", block=RULE, max_items=2),
        "grant": Nested(nesting="set", block=RULE),
        "named": Nested(nesting="map", block=RULE),
        "timeouts": Nested(
            nesting="single", block=Block(attributes={"create": optional("string")})
        ),
        "group": Nested(nesting="group", block=ANY),
        "loose": Nested(nesting="list", block=ANY),
    },
)
SETTINGS = Block(attributes={"region": optional("string"), "retries": optional("number")})


class ToySchemas:
    provider = Schema(block=SETTINGS)
    resource_names = ("toy_thing",)
    data_source_names = ("toy_facts",)

    def __init__(self, source=""):
        pass

    def resource(self, name):
        return Schema(block=THING) if name == "toy_thing" else None

    def data_source(self, name):
        return Schema(block=THING) if name == "toy_facts" else None


def read(source, **given):
    """Parse and check a stack given as YAML text, a path or a dict."""
    if isinstance(source, str):
        variables = read_sources({}, **given).variables
        stack = parse_stack(Sources({"main.tf.yaml": source}, variables))
    else:
        stack = parse_stack(read_sources(source, **given))
    check_stack(stack, ToySchemas)
    return stack


def things(**bodies):
    return {"resource": {"toy_thing": bodies}}


def config(stack, name="a", key=None, known=None):
    """A thing's decoded config as plain data, and its sensitive paths."""
    evaluator = Evaluator(stack, (known or {}).get)
    marked = evaluator.config(stack.resources[f"toy_thing.{name}"], key, THING)
    return plain(THING.codec.decode(marked.value)), marked.sensitive
