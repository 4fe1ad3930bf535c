"""Stopping a long-running process."""

import signal
import threading


def stop_on_signal() -> threading.Event:
    """Return an event that SIGTERM or SIGINT sets. A second SIGINT ends the process at once."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Not here: this thread may be inside stop.wait(), holding the event's lock.
        threading.Thread(target=stop.set).start()

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return stop
