"""Loopback ports for servers that cannot be told to pick their own."""

import random
import socket

# Below the ports that the kernel hands out, so that no connection or bind(0) takes one meanwhile.
_PORTS = range(10_000, 32_768)
_reserved = []


def free_port():
    """No process of any test run gets it again while this one lives."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        # The UDP port of the same number serves as the lock.
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            lock.close()
        else:
            _reserved.append(lock)
            return port
