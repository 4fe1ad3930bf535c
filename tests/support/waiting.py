import time


def until(condition, timeout=60, what=""):
    """The condition's first true value. The timeout only keeps a failing test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return value
