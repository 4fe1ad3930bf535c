"""A Sentry on loopback, which keeps what it accepts and can be told to refuse."""

import gzip
import io
import json
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = 0  # As a status: close the connection without an answer.


class SentryMock:
    """`answer_with(429, (429, {"Retry-After": "1"}), 500, DROP)` scripts the answers to the next
    events. After those, each gets `status`. `bodies` has every envelope, the refused ones too."""

    def __init__(self):
        self.status = 200
        self.events = []
        self.check_ins = []
        self.bodies = []
        self.attempts = []  # (time.monotonic(), status) of each event
        self._script = deque()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.dsn = f"http://public@127.0.0.1:{self._server.server_port}/1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer_with(self, *answers):
        self._script.extend(one if isinstance(one, tuple) else (one, {}) for one in answers)

    @property
    def issues(self):
        """Fingerprint -> its events, oldest first."""
        grouped = {}
        for event in list(self.events):
            grouped.setdefault(tuple(event["fingerprint"]), []).append(event)
        return grouped

    @property
    def text(self):
        return b"\n".join(self.bodies).decode(errors="replace")

    def wait_for(self, condition, timeout=30):
        deadline = time.monotonic() + timeout
        while not (found := condition()):
            assert time.monotonic() < deadline, f"Sentry got only {self.events}, {self.check_ins}"
            time.sleep(0.02)
        return found

    def receive(self, body):
        items = list(_items(body))
        events = [payload for kind, payload in items if kind == "event"]
        with self._lock:
            self.bodies.append(body)
            scripted = events and self._script
            status, headers = self._script.popleft() if scripted else (self.status, {})
            if events:
                self.attempts.append((time.monotonic(), status))
            if status == 200:
                self.events += events
                self.check_ins += [payload for kind, payload in items if kind == "check_in"]
        return status, headers


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path != "/api/1/envelope/":
            status, headers = 404, {}
        elif "sentry_key=public" not in self.headers.get("X-Sentry-Auth", ""):
            status, headers = 401, {}
        else:
            status, headers = self.server.mock.receive(body)
        if status != DROP:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *_):
        pass


def _items(body):
    lines = io.BytesIO(body)
    lines.readline()
    while line := lines.readline().strip():
        header = json.loads(line)
        yield header["type"], json.loads(lines.read(header["length"]))
        lines.readline()
