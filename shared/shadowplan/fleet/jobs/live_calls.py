"""What the engine talks to in production. Each call is: a turn, an intent, the call, its record."""

import time
from collections.abc import Mapping

from shadowplan.fleet.jobs.intents import Intents
from shadowplan.fleet.jobs.read_retries import failed_in_passing, pauses
from shadowplan.fleet.jobs.running import Running
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.rate_limits import Turn
from shadowplan.fleet.queue.workers import TURN
from shadowplan.journal import secrecy, sizes
from shadowplan.journal.events import Call, Effect, Intent
from shadowplan.journal.keyring import Keyring
from shadowplan.journal.recording import RecordingProvider
from shadowplan.lifecycle import provider as methods
from shadowplan.lifecycle.provider import Message, Provider
from shadowplan.values.schema import Schema


class LiveCalls:
    """`announced` has the intent for each method with a side effect, and `effect` what else its
    event changes."""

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
                kept = sizes.fitted_call(secrecy.journal_call(call, self._schema, self._keyring))
                self._intents.write(self._announced[method], kept, self._effect)
            response = self._recording.call(method, request)
        self._running.pause()
        return response


class Answerers:
    """Hooks and provisioners are answered in the worker, and the rest by the provider."""

    def __init__(self, process: Provider, plugins: Plugins, schema: Schema) -> None:
        self._process = process
        self._plugins = plugins
        self._schema = schema

    def call(self, method: str, request: Message) -> Message:
        if method in (methods.PRE_DIFF, methods.POST_DIFF):
            return self._plugins.hooks.answer(method, request, self._schema)
        if method in (methods.VALIDATE_PROVISIONER, methods.PROVISION):
            return self._plugins.provisioners.answer(method, request)
        return self._process.call(method, request)
