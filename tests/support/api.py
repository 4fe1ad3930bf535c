"""A loopback REST API for the restapi provider's `restapi_object`.

The server makes the ids, so a repeated create leaves a second object. Objects are told apart by
the `name` in their data, and each request is one of "create", "read", "update" and "delete".

    with Api() as api:
        gate = api.hold("create", "a", after=True)
        run = client.apply(api.stack("a", "b"))
        gate.wait()       # the object exists, and the provider has no answer yet
        gate.open()
"""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OPERATIONS = {"POST": "create", "GET": "read", "PUT": "update", "DELETE": "delete"}


@dataclass
class Request:
    operation: str
    name: str | None
    path: str
    body: dict | None
    headers: dict
    time: float  # time.monotonic() on arrival
    ended: float | None = None
    status: int | None = None


@dataclass
class Rule:
    """Applies to the next `times` matching requests, or to all of them if that is None."""

    operation: str | None
    name: str | None
    after: bool
    times: int | None
    seconds: float = 0
    status: int | None = None
    held: bool = False
    says: str = "told to fail"
    _arrivals: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    _opened: threading.Event = field(default_factory=threading.Event)

    def wait(self, count=1, timeout=120):
        """Until `count` more requests have reached this rule."""
        for _ in range(count):
            assert self._arrivals.acquire(timeout=timeout), f"no {self.operation} arrived"

    def open(self):
        """Let held and delayed requests go, and end the rule."""
        self.times = 0
        self._opened.set()

    def claim(self, request):
        if self.operation not in (None, request.operation) or self.name not in (None, request.name):
            return False
        if self.times:
            self.times -= 1
            return True
        return self.times is None

    def act(self):
        self._arrivals.release()
        self._opened.wait(None if self.held else self.seconds)
        return self.status


class Api:
    def __init__(self):
        self.objects = {}  # by id
        self.requests = []
        self.creates = Counter()  # by name; only those that took effect
        self.active = 0
        self.peak = 0
        self._rules = []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.reset_rules()
        self._server.shutdown()
        self._server.server_close()

    def delay(self, seconds, operation=None, name=None, *, after=False, times=None):
        return self._add(Rule(operation, name, after, times, seconds=seconds))

    def fail(
        self, operation=None, name=None, *, status=500, after=False, times=None, says=Rule.says
    ):
        """With `after`, the request takes effect first. Status 0 cuts the connection."""
        return self._add(Rule(operation, name, after, times, status=status, says=says))

    def hold(self, operation=None, name=None, *, after=False, times=None):
        """A gate. A request held before it takes effect still does so once the gate opens."""
        return self._add(Rule(operation, name, after, times, held=True))

    def reset_rules(self):
        with self._lock:
            for rule in self._rules:
                rule.open()
            self._rules.clear()

    def ids(self, name):
        with self._lock:
            return [id_ for id_, data in self.objects.items() if data.get("name") == name]

    def names(self):
        """Of the objects that exist, sorted, with repeats."""
        with self._lock:
            return sorted(data.get("name") for data in self.objects.values())

    def provider(self, **settings):
        return {"uri": self.url, "write_returns_object": True, **settings}

    @staticmethod
    def resource(name, **data):
        return {
            "path": "/objects",
            "data": json.dumps({"name": name, **data}),
            "ignore_server_additions": True,
        }

    def stack(self, *names, provider=None, **objects):
        """`stack("a", b={"size": 2})` holds restapi_object.a and restapi_object.b."""
        data = {name: {} for name in names} | objects
        blocks = {name: self.resource(name, **fields) for name, fields in data.items()}
        required = {"restapi": {"source": "hashicorp/restapi", "version": "3.0.0"}}
        return {
            "terraform": {"required_providers": required},
            "provider": {"restapi": self.provider(**(provider or {}))},
            **({"resource": {"restapi_object": blocks}} if blocks else {}),
        }

    def _add(self, rule):
        with self._lock:
            self._rules.append(rule)
        return rule

    def _serve(self, operation, path, body, headers):
        id_ = path.partition("?")[0].rstrip("/").rpartition("/")[2]
        with self._lock:
            name = (body or self.objects.get(id_) or {}).get("name")
            request = Request(operation, name, path, body, headers, time.monotonic())
            self.requests.append(request)
            self.active += 1
            self.peak = max(self.peak, self.active)
            rules = [rule for rule in self._rules if rule.claim(request)]
        status, answer = _refusal(rules, after=False) or self._effect(request, id_)
        status, answer = _refusal(rules, after=True) or (status, answer)
        with self._lock:
            self.active -= 1
            request.ended, request.status = time.monotonic(), status
        return status, answer

    def _effect(self, request, id_):
        with self._lock:
            if request.operation == "create":
                self.creates[request.name] += 1
                id_ = f"o{self.creates.total()}"
            elif request.operation == "read" and id_ == "objects":
                return 200, list(self.objects.values())
            elif id_ not in self.objects:
                return 404, {"error": "no such object"}
            if request.operation == "delete":
                return 200, self.objects.pop(id_)
            if request.operation != "read":
                self.objects[id_] = {**(request.body or {}), "id": id_}
            return 200, dict(self.objects[id_])


def _refusal(rules, *, after):
    acted = [(rule.act(), {"error": rule.says}) for rule in rules if rule.after == after]
    return next((one for one in acted if one[0] is not None), None)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    # HTTP/1.0, so no connection is kept: Go repeats some requests when a kept one is cut.
    disable_nagle_algorithm = True

    def _answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.api._serve(
            _OPERATIONS[self.command], self.path, json.loads(sent or "null"), dict(self.headers)
        )
        if status:
            content = json.dumps(answer).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _answer

    def log_message(self, *_):
        pass
