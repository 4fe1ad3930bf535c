"""The limit: the calls that a run journalled, sent again from a bare gRPC loop."""

import os
from concurrent.futures import ThreadPoolExecutor

from shadowplan.providers import wire
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.plugin.process import PluginProcess
from shadowplan.providers.surroundings import go_tuning, plugin_environment
from shadowplan.records.events import JobEvent
from shadowplan_workers.tuning import schedule_as_batch
from tests.bench.measuring import timed

_THREADS = 8


class BareLoop:
    def __init__(self, plugin_dir):
        """Its threads, and the provider that one of them starts, are tuned as a worker's are."""
        build = Catalog([plugin_dir]).find("hashicorp/random")
        environment = go_tuning(build.command) | plugin_environment(os.environ, "random")
        self._threads = ThreadPoolExecutor(_THREADS, initializer=schedule_as_batch)
        starting = self._threads.submit(PluginProcess, build.command, environment, "random")
        self._process = starting.result()
        self._process.call(wire.GET_SCHEMA, {})
        self._process.call("ConfigureProvider", {"config": b"\x80"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._threads.shutdown()
        self._process.stop()

    def seconds(self, journal, stack, run):
        """Requests are encoded beforehand, and answers are not decoded."""
        methods = wire.methods(self._process.protocol)
        stubs = {name: self._process.channel.unary_unary(one.path) for name, one in methods.items()}
        calls = []
        for address in journal.addresses(stack):
            for entry in journal.history(stack, address):
                event = entry.open(journal.keyring)
                if isinstance(event, JobEvent) and event.run == run:
                    calls += [
                        (stubs[one.method], methods[one.method].request.encode(one.request))
                        for one in event.calls
                    ]
        assert calls

        def send(share):
            for stub, request in calls[share::_THREADS]:
                stub(request)

        return timed(lambda: list(self._threads.map(send, range(_THREADS))))
