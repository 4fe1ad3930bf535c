"""What the engine talks to in production. Each call is: a turn, an intent, the call, its record."""

import time
from collections.abc import Mapping
from functools import partial

from shadowplan.addresses.sources import BUILTIN
from shadowplan.fleet.driving.grants import in_folder
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.jobs.intents import Intents
from shadowplan.fleet.jobs.read_retries import failed_in_passing, pauses
from shadowplan.fleet.jobs.running import Running
from shadowplan.fleet.queue.rate_limits import Turn
from shadowplan.fleet.queue.workers import TURN
from shadowplan.journal import sizes
from shadowplan.journal.recording import RecordingProvider
from shadowplan.lifecycle import provider as methods
from shadowplan.lifecycle.jobs import Subject
from shadowplan.lifecycle.provider import Message, ProviderProtocol
from shadowplan.providers.builtin.provider import BuiltinProvider
from shadowplan.providers.grants import Grant
from shadowplan.records.events import Call, Effect, Intent
from shadowplan.records.keyring import Keyring
from shadowplan.secrets import digests
from shadowplan.values.schema import Schema


class LiveCalls:
    """Makes one job's calls for real, writing an intent before each that has a side effect.

    `announced` has the intent for each method with a side effect, and `effect` what else its event
    changes.
    """

    def __init__(
        self,
        running: Running,
        recording: RecordingProvider,
        turn: Turn,
        intents: Intents,
        announced: Mapping[str, Intent],
        effect: Effect,
        schema: Schema,
        keyring: Keyring,
    ) -> None:
        self.retries = 0
        self._running = running
        self._recording = recording
        self._turn = turn
        self._intents = intents
        self._announced = announced
        self._effect = effect
        self._schema = schema
        self._keyring = keyring

    def call(self, method: str, request: Message) -> Message:
        response = self._send(method, request)
        for seconds in pauses(method):
            if not failed_in_passing(response):
                break
            self._recording.calls.pop()  # The engine made one call, and so will its replay.
            self.retries += 1
            time.sleep(seconds)
            response = self._send(method, request)
        return response

    def _send(self, method: str, request: Message) -> Message:
        self._running.begin(TURN)
        with self._turn(method):  # First, so that no intent is open while a call waits.
            self._running.begin(method)
            if method in methods.SIDE_EFFECTS:
                call = Call(method=method, request=request)
                kept = sizes.fitted_call(digests.journal_call(call, self._schema, self._keyring))
                self._intents.write(self._announced[method], kept, self._effect)
            response = self._recording.call(method, request)
        self._running.pause()
        return response


class Answerers:
    """Hooks, provisioners and other stacks' outputs are answered in the worker, and the rest by the
    provider. `fleeting` has the real config of each provisioner whose own is digests."""

    def __init__(
        self,
        process: ProviderProtocol,
        run: OpenRun,
        subject: Subject,
        schema: Schema,
        fleeting: Mapping[bytes, bytes],
        grant: Grant,
    ) -> None:
        self._process = process
        if subject.source == BUILTIN:
            read_state = partial(run.remote_states.read, folder=run.folder, grant=grant)
            self._process = BuiltinProvider(read_state)
        self._run = run
        self._schema = schema
        self._fleeting = fleeting
        self._grant = grant

    def call(self, method: str, request: Message) -> Message:
        plugins = self._run.plugins
        if method in (methods.PRE_DIFF, methods.POST_DIFF):
            return plugins.hooks.answer(method, request, self._schema)
        if method in (methods.VALIDATE_PROVISIONER, methods.PROVISION):
            config = request.get("provisioner_config", b"")
            request = request | {"provisioner_config": self._fleeting.get(config, config)}
            root = self._run.folder.root()
            return plugins.provisioners.answer(method, request, root, in_folder(self._grant, root))
        return self._process.call(method, request)
