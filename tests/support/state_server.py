"""A loopback server that holds state files, for the backends that have no mock of their own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


def state_of(lineage="lineage", serial=1, **outputs):
    typed = {name: {"value": value, "type": "string"} for name, value in outputs.items()}
    return {"version": 4, "lineage": lineage, "serial": serial, "outputs": typed, "resources": []}


class StateServer:
    """`answers` has, by path, a JSON value, bytes, a status, or a list of those to give in turn."""

    def __init__(self):
        self.answers, self.requests = {}, []
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                owner.requests.append(Seen(self.command, self.path, headers, body))
                answer = owner.answers.get(self.path.partition("?")[0], 404)
                if isinstance(answer, list):
                    answer = answer.pop(0)
                status, data = (answer, b"planted") if isinstance(answer, int) else (200, answer)
                data = data if isinstance(data, bytes) else json.dumps(data).encode()
                is_part = status == 200 and "x-ms-range" in headers
                self.send_response(206 if is_part else status)
                if is_part:
                    self.send_header("Content-Range", f"bytes 0-{len(data) - 1}/{len(data)}")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_LOCK = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
