"""Finding the secrets that a recorded stack has read from another stack.

`terraform_remote_state` copies every output into the reader's state, and the tool drops the marks
of the sensitive ones. The journal knows which those are, so the reader remembers their values as
secrets. They are chosen by name, so a recording cannot test a guess at a value.

Weak spot: nothing says which outputs are sensitive in a state that is no stack of ours.
"""

from collections.abc import Mapping

from shadowplan.journal.links import Graph
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.secret_maps import fingerprints
from shadowplan.lifecycle.sensitivity import texts_in
from shadowplan.values import exact_json
from shadowplan.values.paths import MISSING, lookup


def sensitive_names(outputs: bytes) -> set[str]:
    """Return the names of the sensitive outputs, given as a state file has them."""
    return {name for name, output in exact_json.loads(outputs).items() if output.get("sensitive")}


def secrets_read(graph: Graph, reader: str, objects: Mapping[str, StoredObject | None]) -> set[str]:
    """Return the secrets of other stacks among a reader's objects, which are by address."""
    secrets: set[str] = set()
    for source, reads in graph.sources_of(reader).items():
        files = graph.files_of(source)
        names = sensitive_names(files.outputs) if files else set()
        for read in reads:
            answer = objects.get(read.address)
            if answer is None or not answer.attributes:
                continue
            attributes = exact_json.loads(answer.attributes)
            for name in names:
                value = lookup(attributes, ("outputs", "value", name))
                if value is not MISSING:
                    secrets.update(texts_in(value), fingerprints(value))
    return secrets
