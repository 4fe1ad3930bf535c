"""A mock of Sentry on loopback, so that the demo can show an alert as it arrives."""

import gzip
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from sentry_sdk.envelope import Envelope


@contextmanager
def receiving(events: list[Any]) -> Iterator[str]:
    """Yield a DSN, and append each event that is sent to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            if event := Envelope.deserialize(body).get_event():
                events.append(event)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: Any, **__: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://demo@127.0.0.1:{server.server_port}/1"
        finally:
            server.shutdown()
