"""The little of HTTP/2 that is spoken without gRPC, which the recorder's relay must not load."""

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + payload


EMPTY_SETTINGS = frame(4, 0, 0)


def shutdown_request() -> bytes:
    """Return all that a new connection sends to ask a plugin to end."""
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": b"/plugin.GRPCController/Shutdown",
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
        b"te": b"trailers",
    }
    block = b""
    for name, value in headers.items():
        block += b"\0%c%b%c%b" % (len(name), name, len(value), value)
    return PREFACE + EMPTY_SETTINGS + frame(1, 4, 1, block) + frame(0, 1, 1, bytes(5))
