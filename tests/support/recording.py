"""Jobs run on the in-memory provider and recorded as a worker records them, with no fleet."""

from msgspec.structs import replace

from shadowplan.journal.recording import RecordingProvider, record_provider_setup
from shadowplan.journal.store import Append, pages
from shadowplan.lifecycle.engine import configure, run_job
from shadowplan.lifecycle.extensions.rules import NO_RULES, Customizer, Rules
from shadowplan.lifecycle.jobs import Provisioning
from shadowplan.records.events import JobEvent
from shadowplan.replay.engine.jobs import replay_job
from shadowplan.values.codec import Codec
from shadowplan.values.from_plain import from_plain
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import Typed
from tests.support.machines import Bench

SECRET = "planted-s3cret-tulip"


class RecordingBench(Bench):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.events = []

    def run(self, job_class, **fields):
        self.calls.clear()
        job, recording = job_class(subject=self.subject, **fields), RecordingProvider(self, tuple)
        result = run_job(job, self.schema, recording, self.rules)
        calls = tuple(recording.calls)
        self.events.append(JobEvent(job=job, schema=self.schema.digest, calls=calls, result=result))
        return result

    def replay(self, rules=NO_RULES, event=None):
        """The differences of the last job."""
        event = event or self.events[-1]
        return replay_job(event, self.schema, rules)

    def write(self, journal, addresses=("machine.a",), stack="shop", events=None):
        """Journal the jobs, once under each address."""
        setup = self._setup(journal)
        journal.put_schema(self.schema)
        appends = (
            Append(stack=stack, address=to, event=_moved(one, stack, to, setup))
            for to in addresses
            for one in events or self.events
        )
        for page in pages(appends, 500):
            journal.append(page)

    def _setup(self, journal):
        schema, recording = Schema(block=BlockSchema()), RecordingProvider(self, tuple)
        configure(schema, schema.codec.encode({}), recording)
        build = (self.subject.source, self.subject.version, self.subject.build)
        config = Typed(schema.block.type, {})
        return record_provider_setup(journal, build, schema, config, recording.calls)


def _moved(event, stack, address, setup):
    job = event.job
    job = job and replace(job, subject=replace(job.subject, stack=stack, address=address))
    return replace(event, job=job, provider_setup=setup)


def rules_of(*customizers):
    return Rules(tuple(Customizer(one.__name__, one) for one in customizers))


def provisioner(command, **flags):
    config = Codec(DYNAMIC).encode(from_plain(DYNAMIC, {"command": command}))
    return Provisioning(name="local-exec", config=config, **flags)


def retag(diff):
    """A customizer that production lacks, for shadows to differ by."""
    diff.set_new("etag", "retagged")


def chatter(diff):
    print("customizing", diff.address)


def copy_password(diff):
    diff.set_new("etag", f"copy of {diff.get('password')}")
