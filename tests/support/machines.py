"""The engine over an in-memory provider, written with the SDK, whose answers a test can bend."""

from msgspec.structs import replace

from shadowplan.lifecycle.engine import configure, run_job
from shadowplan.lifecycle.extensions.rules import Customizer, Rules
from shadowplan.lifecycle.hooks import Hooks
from shadowplan.lifecycle.jobs import ApplyJob, DiffJob, Lifecycle, Subject
from shadowplan.lifecycle.objects import marked, read_object
from shadowplan.lifecycle.provider import POST_DIFF, PRE_DIFF, PROVISION, VALIDATE_PROVISIONER
from shadowplan.provisioners import Provisioners
from shadowplan.sdk import Attribute, Block, DataSource, Provider, Resource
from shadowplan.sdk.plugin import ProviderAdapter
from shadowplan.values.blocks import empty_object
from shadowplan.values.codec import NULL
from shadowplan.values.from_plain import from_plain
from shadowplan.values.wire_value import plain


class Machine(Resource):
    schema = {
        "zone": Attribute(str, optional=True, force_new=True),
        "size": Attribute(int, optional=True),
        "name": Attribute(str, optional=True),
        "name_prefix": Attribute(str, optional=True),
        "label": Attribute(str, optional=True, computed=True),
        "password": Attribute(str, optional=True, sensitive=True),
        "tags": Attribute(dict[str, str], optional=True),
        "etag": Attribute(str, computed=True),
        "etag_v2": Attribute(str, computed=True),
        "ips": Attribute(list[str], computed=True),
        "disk": Block({"size": Attribute(int, optional=True)}),
    }

    def create(self, data):
        data.id = f"m-{len(self.client) + 1}"
        self.client[data.id] = {}
        for key, value in {"etag": "x", "etag_v2": "x", "ips": []}.items():
            if data.get(key) is None:
                data.set(key, value)

    def read(self, data):
        if self.client.get(data.id) is None:
            data.id = ""
        for key, value in (self.client.get(data.id) or {}).items():
            data.set(key, value)

    def update(self, data):
        self.client[data.id] = {}

    def delete(self, data):
        self.client[data.id] = None

    def import_state(self, data):
        pass


class Census(DataSource):
    schema = {"zone": Attribute(str, optional=True), "total": Attribute(int, computed=True)}

    def read(self, data):
        data.set("total", len(self.client))


class Bench:
    """`remote` maps ids to their drifted attributes, or None once deleted. `calls` is the record.

    `bend[method]` takes the provider's response and returns another.
    """

    def __init__(self, resource=Machine, *, mode="managed", customizers=(), policies=(), **schema):
        self.remote, self.calls, self.bend = {}, [], {}
        self.hooks, self.provisioners = Hooks(), Provisioners(allowed=True)
        self.rules = Rules(tuple(Customizer(f.__name__, f) for f in customizers), tuple(policies))
        self.plugin = ProviderAdapter(
            Provider(
                resources={"machine": resource},
                data_sources={"machine": Census},
                configure=lambda _: self.remote,
            )
        )
        schemas = (
            self.plugin.data_source_schemas if mode == "data" else self.plugin.resource_schemas
        )
        self.schema = replace(schemas["machine"], **schema)
        self.subject = Subject(
            stack="shop",
            address="machine.a",
            type="machine",
            mode=mode,
            source="acme/machines",
            version="1.0.0",
            build="one",
        )
        assert configure(self.schema, NULL, self.plugin) == ()

    def call(self, method, request):
        self.calls.append((method, request))
        if method in (PRE_DIFF, POST_DIFF):
            return self.hooks.answer(method, request, self.schema)
        if method in (VALIDATE_PROVISIONER, PROVISION):
            return self.provisioners.answer(method, request)
        response = self.plugin.call(method, request)
        return self.bend[method](response) if method in self.bend else response

    @property
    def methods(self):
        return [method for method, _ in self.calls]

    def requests(self, wanted):
        return [request for method, request in self.calls if method == wanted]

    def config(self, values, sensitive=()):
        block = self.schema.block
        if values is None:
            return None
        return marked(block, from_plain(block.type, empty_object(block) | values), sensitive)

    def run(self, job_class, **fields):
        self.calls.clear()
        return run_job(job_class(subject=self.subject, **fields), self.schema, self, self.rules)

    def diff(self, stored, values, *, ignore=(), sensitive=(), **fields):
        fields.setdefault("lifecycle", Lifecycle(ignore_changes=tuple(ignore)))
        config = self.config(values, sensitive)
        return self.run(DiffJob, stored=stored, config=config, hooks=bool(self.hooks), **fields)

    def apply(self, step, planned, values=None, *, sensitive=(), **fields):
        fields.setdefault("stored", None if step == "create" else planned.object)
        config = None if step == "delete" else self.config(values, sensitive)
        return self.run(ApplyJob, step=step, change=planned.change, config=config, **fields)

    def create(self, **values):
        result = self.apply("create", self.diff(None, values), values)
        assert result.diagnostics == ()
        return result.object

    def after(self, result):
        assert result.errors == []
        return plain(self.schema.codec.decode(result.change.after.value))

    def state(self, stored):
        return plain(read_object(stored, self.schema).value)

    def answer_with(self, method, field, **changes):
        """Make the provider change these attributes in what it returns."""
        codec = self.schema.codec
        self.bend[method] = lambda response: (
            response | {field: codec.encode(codec.decode(response[field]) | changes)}
        )

    def add(self, method, **fields):
        self.bend[method] = lambda response: response | fields


def error(summary="refused"):
    return [{"severity": "error", "summary": summary}]


def said(result):
    return " ".join(f"{one.summary} {one.detail}" for one in result.diagnostics)
