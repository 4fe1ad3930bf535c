"""A fleet with `shadowplan web` before it, and callers that hold only a token."""

import http.client
import json
import uuid
from typing import NamedTuple

from shadowplan import Client
from shadowplan.client.session import Session
from shadowplan.service.tokens import RIGHTS, CreateToken, RevokeToken
from shadowplan.settings import load_settings
from tests.support.console import Console
from tests.support.project import Project

ALL_RIGHTS = ",".join(RIGHTS)


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Served:
    """`fleet` holds the key. The server stops with it."""

    def __init__(self, fleet, env=None):
        self.fleet = fleet
        self.web = Console(fleet, env=env)
        self.url = self.web.url
        self._shadow = None

    def with_shadow(self):
        """Start the shadow that a token's previews and roll-outs need, unless it runs."""
        self._shadow = self._shadow or self.fleet.shadow()
        return self

    def call(self, operation):
        """Perform an operation of the service with the key."""
        with Session(load_settings(journal_url=self.fleet.url, key=self.fleet.key)) as session:
            return session.call(operation)

    def holder(self, stacks, can="read", expires="1d"):
        """Make a token for a pattern of stacks, with rights that commas separate."""
        name = f"t{uuid.uuid4().hex[:8]}"
        token = self.call(CreateToken(name, (stacks,), tuple(can.split(",")), expires))
        return TokenHolder(self, name, token)

    def request(self, method, path, body=None, **headers):
        """Send a request to a path under /api/v1/. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.web.port, timeout=120)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            connection.request(method, f"/api/v1/{path}", data, named)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()


class TokenHolder(Project):
    """A folder in which commands have a URL and a token, and neither the key nor Redis."""

    def __init__(self, served, name, token):
        super().__init__(served.fleet.folder.parent / name)
        self.name, self.token, self._served = name, token, served
        self.env |= {"SHADOWPLAN_URL": served.url, "SHADOWPLAN_TOKEN": token}
        self.client = Client(url=served.url, token=token)

    def request(self, method, path, body=None, **headers):
        authorization = f"Bearer {self.token}"
        return self._served.request(method, path, body, Authorization=authorization, **headers)

    def get(self, path):
        return self.request("GET", path)

    def page(self, path):
        """Get a page of the console."""
        return self._served.web.get(path, Authorization=f"Bearer {self.token}")

    def finish(self, stack, **body):
        """Start a run with one JSON request, and return it once it has ended."""
        started = self.request("POST", f"stacks/{stack}/runs", body)
        assert started.status == 202, started.text
        return self.get(f"runs/{started.json['id']}?wait=100").json

    def revoke(self):
        self._served.call(RevokeToken(self.name))
