"""Sealing everything again with the first key, beside live workers.

Each record is replaced only if it is still the one that was read. Passes are repeated until one
finds nothing under another key, and only then are the other keys struck off the journal's list.
"""

from collections.abc import Callable, Iterable

from shadowplan.access import Access, connected
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal import keys
from shadowplan.journal.connection import Redis, reaching
from shadowplan.journal.store import pages
from shadowplan.replay.findings.store import Findings
from shadowplan.upkeep.streams import Stream, read_streams, upkeep_script

_REWRITE = upkeep_script("instance", "rewrite")
_RESEAL = upkeep_script("reseal")
_THROUGH_NONCE = 18
_PAGE = 200
_MAX_PASSES = 10


class Rekeying:
    """With a shadow's Redis user, only the findings are sealed again."""

    def __init__(self, access: Access) -> None:
        self.sealed = 0
        self.problems: dict[str, None] = {}  # Why records were left as they were, in order.
        self._access = access
        self._journal = access.journal
        self._keyring = access.journal.keyring

    def run(self) -> None:
        if not self._journal.is_shadow_user:
            self._check_workers()
        for _ in range(_MAX_PASSES):
            before = self.sealed
            self._pass()
            if self.sealed == before:
                break
        else:
            raise InputError(
                "Something still writes with another key. Give every worker, client and scheduler "
                "the keys in this order, and run `shadowplan rekey` again."
            )
        if not self._journal.is_shadow_user and not self.problems:
            self._check_workers()
            redis = self._journal.redis
            for key_id in redis.smembers(keys.KEY_IDS) - {self._keyring.ids[0].encode()}:
                redis.srem(keys.KEY_IDS, key_id)

    def _check_workers(self) -> None:
        for worker in live_workers(self._journal.redis):
            name = f"The worker on {worker.host}, pid {worker.pid},"
            if worker.key not in ("", self._keyring.ids[0]):
                raise InputError(
                    f"{name} still seals with key {worker.key}. Restart it with the new key first "
                    "in SHADOWPLAN_KEY, and run `shadowplan rekey` again."
                )
            if worker.spooled:
                raise InputError(f"{name} has answers in its spool. Let it deliver them first.")

    def _pass(self) -> None:
        url = self._access.settings.findings_url
        with reaching(url), connected(self._access, url) as client:
            for key in Findings(client, self._keyring).example_keys():
                self._hash(client, key)
        if self._journal.is_shadow_user:
            return
        journal, redis = self._journal, self._journal.redis
        for stack in journal.stacks():
            for stream in read_streams(redis, stack, journal.addresses(stack)):
                self._instance(stream)
        self._hash(redis, keys.BLOBS)
        for partition in keys.ALL_PARTITIONS:
            self._hash(redis, partition.stack_records)
            # Open runs first, so that one which ends meanwhile is found among the ended.
            for which in ("open", "ended"):
                for run in redis.zrange(partition.runs + which, 0, -1):
                    self._run(partition, run.decode())

    def _instance(self, stream: Stream) -> None:
        while True:
            count, place = 0, stream.instance
            entries = []
            for entry_id, fields in stream.raw:
                sealed = self._resealed(fields.get(b"d", b""), place)
                count += sealed is not None
                pairs = (fields | {b"d": sealed} if sealed else fields).items()
                entries.append([entry_id, *(part for pair in pairs for part in pair)])
            state = self._resealed(stream.state, place)
            if not count and not state:
                return
            arguments = stream.arguments() | {"entries": entries, "state": state or b""}
            if _REWRITE(self._journal.redis, stream.key, arguments):
                self.sealed += count + bool(state)
                return
            (stream,) = read_streams(self._journal.redis, stream.stack, [stream.address])

    def _run(self, partition: keys.Partition, run: str) -> None:
        redis = self._journal.redis
        for key in (partition.run_secrets(run), partition.run(run, "results")):
            self._hash(redis, key, run)
        for key in (partition.run(run, "log"), partition.run(run, "errors")):
            self._replace(redis, key, enumerate(redis.lrange(key, 0, -1)), lambda _: run, True)

    def _hash(self, redis: Redis, key: str, place: str = "") -> None:
        """With no `place`, each value's is its field."""
        found = ((field.decode(), sealed) for field, sealed in redis.hscan_iter(key, count=_PAGE))
        self._replace(redis, key, found, lambda field: place or str(field), False)

    def _replace(
        self,
        redis: Redis,
        key: str,
        found: Iterable[tuple[str | int, bytes]],
        place_of: Callable[[str | int], str],
        is_list: bool,
    ) -> None:
        changes = (
            (field, old[:_THROUGH_NONCE], new)
            for field, old in found
            if (new := self._resealed(old, place_of(field)))
        )
        for page in pages(changes, _PAGE):
            _RESEAL(redis, key, {"changes": page, "list": is_list})
            self.sealed += len(page)

    def _resealed(self, sealed: bytes, place: str) -> bytes | None:
        if not sealed or self._keyring.is_current(sealed):
            return None
        try:
            return self._keyring.reseal(sealed, place)
        except (RecordError, WrongKeyError) as error:
            self.problems[str(error)] = None
        return None
