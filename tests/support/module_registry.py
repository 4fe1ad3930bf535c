"""A loopback module registry, which serves folders as archives."""

import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ModuleRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.modules = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, name, version, folder):
        self.modules.setdefault(name, {})[version] = folder

    def serve_to(self, tool):
        """In place of the public one."""
        services = f'services = {{ "modules.v1" = "{self.url}/modules/" }}'
        with open(tool.env["TF_CLI_CONFIG_FILE"], "a") as settings:
            settings.write(f'host "registry.opentofu.org" {{\n{services}\n}}\n')
        return tool


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        steps = self.path.split("/")[2:]
        versions, headers = self.server.modules.get("/".join(steps[:3]), {}), {}
        if self.path == "/.well-known/terraform.json":
            status, body = 200, b'{"modules.v1": "/modules/"}'
        elif not versions:
            status, body = 404, b""
        elif steps[3] == "versions":
            listed = [{"version": one} for one in versions]
            status, body = 200, json.dumps({"modules": [{"versions": listed}]}).encode()
        elif steps[4] == "download":
            status, body, headers = 204, b"", {"X-Terraform-Get": "./module.tar.gz"}
        else:
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
                archive.add(versions[steps[3]], ".")
            status, body = 200, packed.getvalue()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
