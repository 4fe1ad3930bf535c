"""What production has to tell a person. An alert holds ids, kinds and paths, and never a value."""

from shadowplan.lifecycle.jobs import Stored


class Alert(Stored, frozen=True, kw_only=True):
    # apply-failed, outcome-unknown, late-answer, drift, watch-blind or not-converging
    kind: str
    stack: str
    address: str
    run: str = ""
    type: str = ""
    source: str = ""
    version: str = ""
    action: str = ""
    paths: tuple[str, ...] = ()  # With map keys and indexes made wildcards.
