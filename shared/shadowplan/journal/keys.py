"""The map of every Redis key. {7} is the partition that a stack's name picks.

Readable by a shadow:
  sp:journal:{7}:events:STACK/ADDRESS  stream  an instance's events; entry N has the id N-0
  sp:journal:{7}:heads:STACK           hash    address -> number of its last event       (index)
  sp:journal:{7}:state:STACK           hash    address -> its folded state               (cache)
  sp:journal:{7}:serials               hash    stack -> count of changes to its objects
  sp:journal:{7}:horizons              hash    stack -> time of its newest change that was dropped
  sp:journal:{7}:deleted               hash    stack -> when one of that name was last deleted
  sp:journal:{7}:draft:ID              stream  a copy that `rekey` is writing; it expires
  sp:journal:{7}:unknown               set     instances whose outcome is unknown        (index)
  sp:journal:blobs                     hash    digest -> schema, provider setup, bundle or value,
                                               and stack:STACK -> what a preview needs of it
  sp:journal:bundles                   zset    bundles and values, by the time of their last use
  sp:journal:links                     hash    stack -> what it reads, and its backend's place
  sp:journal:places                    hash    digest of a place -> the stacks recorded from it
  sp:journal:keys                      set     ids of the keys that have written here
  sp:journal:identity                  hash    its id, counts of writes, whether it had replicas
  sp:feed:{7}                          stream  ended jobs; entry N has the id 0-N

Production only:
  sp:secret:{7}:stacks                 hash    stack -> its last files, versions and outputs
  sp:secret:{7}:versions:STACK         hash    "TIME SERIAL RUN" -> its record when that run ended
  sp:run:{7}:versioned                 hash    stack -> what its newest version was made from
  sp:secret:{7}:run:RUN                hash    a run's context and plan; and until it ends, its
                                               request and its ephemeral variables
  sp:secret:tokens, :templates         hashes  name -> a token's hash and rights; a template's files
  sp:secret:{7}:tool-plan:STACK/DIGEST string  what a recorded saved plan was made with; expires
  sp:secret:rollouts, :rollout:ID      hashes  roll-outs: see fleet/rollouts/store.py
  sp:run:{7}:open, :ended              zsets   runs, by the time of submission and of ending
  sp:run:{7}:lock:STACK                list    the stack's open runs; the first holds the lock
  sp:run:{7}:of:STACK                  list    its runs that are kept, but for watches
  sp:run:{7}:leases, :claims           zset, hash   "RUN TICKET" -> deadline, fencing token
  sp:run:{7}:plans, :idempotency       hashes  plan id -> run, and digest of a key -> run
  sp:run:{7}:alerts                    stream  alerts on their way to the outbox
  sp:run:{7}:drift:STACK               hash    address -> how it has drifted, and since when
  sp:run:{7}:unchanged:STACK           hash    when each instance was last found unchanged
  sp:run:{7}:failing                   hash    stack -> its failed apply or refresh
  sp:run:{7}:blind                     hash    stack -> since when its watch cannot read
  sp:run:{7}:run:RUN                   hash    status and counters, with these beside it:
      :ready  list     jobs that may start       :results  hash  job -> what it planned or found
      :gates  hash     the order of the jobs     :log      list  reports for the user
      :tries  hash     job -> interruptions      :errors   list  the reports of failures
      :marks  stream   wakes those who wait     :changes  hash  job -> its action, unless a no-op
      :held   hash     claimed job -> its state  :events   list  jobs, as they start and end
  sp:fleet:token-uses, :sent:TOKEN     hashes  when each token was used; the files that one has sent
  sp:fleet:…                                   workers, schedules, rate limits and metrics

In the findings Redis, which may be the same one:
  sp:shadow:…                                  findings, verdicts and the outbox

A script works in one partition. Besides, it may check the identity, store blobs or end a watch.
"""

import zlib
from typing import NamedTuple

PARTITIONS = 16

BLOBS = "sp:journal:blobs"
BLOB_USES = "sp:journal:bundles"
KEY_IDS = "sp:journal:keys"
IDENTITY = "sp:journal:identity"
FLEET = "sp:fleet:"
TOKEN_USES = f"{FLEET}token-uses"
WORKERS = f"{FLEET}workers"
SHADOW = "sp:shadow:"

# Hashes that are kept for good, and whose values are each sealed with their field as the place.
# Backups hold them, `rekey` seals them again, and retention keeps the blobs that they name.
ROLLOUTS = "sp:secret:rollouts"
TOKENS = "sp:secret:tokens"
TEMPLATES = "sp:secret:templates"
LINKS = "sp:journal:links"
PLACES = "sp:journal:places"
SEALED_HASHES: tuple[str, ...] = (
    LINKS,
    PLACES,
    ROLLOUTS,
    TOKENS,
    TEMPLATES,
)


class Partition(NamedTuple):
    number: int

    @property
    def journal(self) -> str:
        return f"sp:journal:{{{self.number}}}:"

    @property
    def runs(self) -> str:
        return f"sp:run:{{{self.number}}}:"

    @property
    def feed(self) -> str:
        return f"sp:feed:{{{self.number}}}"

    @property
    def serials(self) -> str:
        return f"{self.journal}serials"

    @property
    def unknown(self) -> str:
        return f"{self.journal}unknown"

    @property
    def alerts(self) -> str:
        return f"{self.runs}alerts"

    @property
    def failing(self) -> str:
        return f"{self.runs}failing"

    @property
    def blind(self) -> str:
        return f"{self.runs}blind"

    @property
    def stack_records(self) -> str:
        return f"sp:secret:{{{self.number}}}:stacks"

    @property
    def horizons(self) -> str:
        return f"{self.journal}horizons"

    @property
    def deleted(self) -> str:
        return f"{self.journal}deleted"

    def versions(self, stack: str) -> str:
        return f"sp:secret:{{{self.number}}}:versions:{stack}"

    def events(self, stack: str, address: str) -> str:
        return f"{self.journal}events:{instance_id(stack, address)}"

    def heads(self, stack: str) -> str:
        return f"{self.journal}heads:{stack}"

    def states(self, stack: str) -> str:
        return f"{self.journal}state:{stack}"

    def drift(self, stack: str) -> str:
        return f"{self.runs}drift:{stack}"

    def unchanged(self, stack: str) -> str:
        return f"{self.runs}unchanged:{stack}"

    def runs_of(self, stack: str) -> str:
        return f"{self.runs}of:{stack}"

    def lock(self, stack: str) -> str:
        return f"{self.runs}lock:{stack}"

    def run(self, run_id: str, part: str = "") -> str:
        return f"{self.runs}run:{run_id}{':' if part else ''}{part}"

    def tool_plan(self, stack: str, digest: str) -> str:
        return f"sp:secret:{{{self.number}}}:tool-plan:{stack}/{digest}"

    def run_secrets(self, run_id: str) -> str:
        return f"sp:secret:{{{self.number}}}:run:{run_id}"


ALL_PARTITIONS = tuple(Partition(number) for number in range(PARTITIONS))


def partition_of(stack: str) -> Partition:
    return ALL_PARTITIONS[zlib.crc32(stack.encode()) % PARTITIONS]


def partition_of_id(identifier: str) -> Partition:
    """Return the partition that the id of a run or a plan names. The id must be well formed."""
    return ALL_PARTITIONS[int(identifier.partition("-")[2][:2], 16)]


def sent_files(token_name: str) -> str:
    return f"{FLEET}sent:{token_name}"


def files_blob(stack: str) -> str:
    return f"stack:{stack}"


def instance_id(stack: str, address: str) -> str:
    return f"{stack}/{address}"


def split_instance_id(instance: str) -> tuple[str, str]:
    """Return an instance's stack and address. Only the address may hold a slash."""
    stack, _, address = instance.partition("/")
    return stack, address
