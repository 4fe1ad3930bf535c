"""Two versions of a provider that keeps its objects in the folder that its settings name."""

import os
import threading
from pathlib import Path

from shadowplan.sdk import Attribute, DataSource, Provider, Resource


class Entry(Resource):
    schema = {
        "name": Attribute(str, required=True, force_new=True),
        "note": Attribute(str, optional=True),
        "secret": Attribute(str, optional=True, sensitive=True),
        "region": Attribute(str, optional=True, computed=True),
    }

    def create(self, data):
        data.id = data.get("name")
        data.set("region", "north")
        self.update(data)

    def read(self, data):
        if not (self.client / data.id).exists():
            data.id = ""
        else:
            data.set("note", (self.client / data.id).read_text() or None)

    def update(self, data):
        (self.client / data.id).write_text(data.get("note") or "")

    def delete(self, data):
        (self.client / data.id).unlink()


class NextEntry(Entry):
    """What it does differently is chosen by the entry's name."""

    schema = Entry.schema | {"region": Attribute(str, optional=True, computed=True, force_new=True)}

    def read(self, data):
        super().read(data)
        if data.id == "crash":
            os._exit(3)
        if data.id == "hang":
            (self.client / "hanging").touch()
            threading.Event().wait()
        if data.id == "refuse":
            raise ValueError(f"cannot read {data.get('secret')}")
        if data.id == "reveal":
            data.set("note", f"was {data.get('secret')}")
        if data.id == "lose":
            data.id = ""

    def customize_diff(self, diff):
        if diff.id.startswith("move"):
            diff.set_new("region", "south")


class Clock(DataSource):
    schema = {"nonce": Attribute(str, computed=True), "edition": Attribute(int, computed=True)}
    edition = 1

    def read(self, data):
        with (self.client / "reads.log").open("a") as log:
            log.write("read\n")
        data.set("nonce", os.urandom(8).hex())
        data.set("edition", self.edition)


class NextClock(Clock):
    edition = 2


def _configure(settings):
    if settings["role"] and os.environ.get("VAULT_IS_STAGING"):
        raise ValueError("staging may not take production's role")
    if (settings["token"] or os.environ.get("VAULT_TOKEN")) not in ("writer", "reader"):
        raise ValueError(f"access denied to {settings['token']}")
    return Path(settings["folder"])


def _configure_next(settings):
    if (throttled := Path(settings["folder"], "throttled")).exists():
        throttled.unlink()
        raise ValueError("too many requests")
    return _configure(settings)


def _provider(entry, clock, configure=_configure):
    return Provider(
        schema={name: Attribute(str, optional=True) for name in ("folder", "token", "role")},
        resources={"vault_entry": entry},
        data_sources={"vault_clock": clock},
        configure=configure,
    )


first, second = _provider(Entry, Clock), _provider(NextEntry, NextClock, _configure_next)
