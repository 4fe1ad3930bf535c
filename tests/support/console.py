"""`shadowplan web` as a process, and a plain HTTP client for it."""

import html
import http.client
import re
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import until


class Page(NamedTuple):
    status: int
    headers: dict
    source: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.source)).split())

    @property
    def links(self):
        found = re.findall(r'(?:href|src)="([^"#]*)', self.source)
        return [html.unescape(one) for one in found]


class Console:
    """It stops with its project."""

    def __init__(self, project, env=None):
        self.process = project.spawn("web", "--port", 0, env=env)
        self.port = int(until(self._announced, what="the console to start")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def get(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Page(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def crawl(self, skip=lambda path: False, **headers):
        """Path -> page, for all that links lead to."""
        pages, pending = {}, ["/"]
        while pending:
            path = pending.pop()
            if path not in pages and not skip(path):
                pages[path] = self.get(path, **headers)
                pending += pages[path].links
        return pages

    def metrics(self):
        """(name, label values in the order of their names) -> value."""
        return {
            (one.name, *(value for _, value in sorted(one.labels.items()))): one.value
            for family in text_string_to_metric_families(self.get("/metrics").source)
            for one in family.samples
        }

    def _announced(self):
        assert self.process.poll() is None, self.process.log.read_text()
        return re.search(r"http://127\.0\.0\.1:(\d+)/", self.process.log.read_text())


def every_page(fleet):
    """The source of all pages of a console that has just been started."""
    pages = Console(fleet).crawl()
    assert {page.status for page in pages.values()} == {200}
    return html.unescape(" ".join(page.source for page in pages.values()))
