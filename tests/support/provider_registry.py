"""A loopback site that serves any pages, and can publish the provider acme/widget."""

import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from click.testing import CliRunner

from shadowplan.providers.mirror import ARCH, OS
from shadowplan_workers.cli.init import init

BINARY = "terraform-provider-widget_v1"
DISCOVERY = "/.well-known/terraform.json"
VERSIONS = "/v1/acme/widget/versions"
DOWNLOAD = f"/v1/acme/widget/1.1.0/download/{OS}/{ARCH}"


def zipped(*names, mode=0o644, content="content"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as package:
        for name in names:
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            package.writestr(member, content)
    return buffer.getvalue()


class _Handler(BaseHTTPRequestHandler):
    """A page is JSON, bytes, a status, an address to redirect to, or a header's name and value."""

    def do_GET(self):
        self.server.seen[self.path] = self.headers.get("Authorization")
        page = self.server.pages.get(self.path.partition("?")[0], 404)
        self.send_response({int: page, str: 302, tuple: 204}.get(type(page), 200))
        if isinstance(page, str):
            self.send_header("Location", page)
        if isinstance(page, tuple):
            self.send_header(*page)
        if isinstance(page, dict):
            self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(page if isinstance(page, bytes) else json.dumps(page).encode())

    def log_message(self, *_):
        pass


class MockSite(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.seen = f"http://127.0.0.1:{self.server_port}", {}
        self.pages = {DISCOVERY: {"providers.v1": "/v1/"}, VERSIONS: {"versions": []}}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, version, package=None, os_=OS, protocol="5.0"):
        package = package or zipped(BINARY, "docs/LICENSE")
        digest = hashlib.sha256(package).hexdigest()
        self.pages[VERSIONS]["versions"].append(
            {"version": version, "protocols": [protocol], "platforms": [{"os": os_, "arch": ARCH}]}
        )
        self.pages[f"/{version}.zip"] = package
        self.pages[f"/{version}.sums"] = f"{'0' * 64}  other.zip\n{digest}  widget.zip\n".encode()
        self.pages[DOWNLOAD.replace("1.1.0", version)] = {
            "protocols": [protocol],
            "os": os_,
            "arch": ARCH,
            "shasums_signature_url": f"/{version}.sums",
            "filename": "widget.zip",
            "download_url": f"/{version}.zip?signature=hunter2",
            "shasums_url": f"{self.url}/{version}.sums",
            "shasum": digest,
        }


def run_init(*arguments):
    """Run `shadowplan init` in this process, and return what it printed."""
    return CliRunner().invoke(init, list(map(str, arguments)), catch_exceptions=False).output
