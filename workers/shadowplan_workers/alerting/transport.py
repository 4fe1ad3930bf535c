"""A Sentry client of our own, which says whether each event arrived.

The SDK's transport queues in memory and drops on a full queue, a 429 or a 500. This one posts in
the caller's thread. The client has no integration and is given no scope, so nothing is added to an
event, and a host program's own use of Sentry is left alone.
"""

import gzip
import re
import time
import urllib.error
import urllib.request
from email.message import Message
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any, NamedTuple, cast

from sentry_sdk import Client
from sentry_sdk.consts import VERSION
from sentry_sdk.envelope import Envelope
from sentry_sdk.transport import Transport

_LONGEST_WAIT_SECONDS = 3600
_BARE_429_SECONDS = 60
_LIMIT = re.compile(r"(?:^|,)\s*([0-9]+(?:\.[0-9]+)?):([^:,]*)")


class Answer(NamedTuple):
    status: int = 0  # 0 when there was none.
    retry_after: float = 0  # With any status: how long Sentry takes no more of this category.

    @property
    def accepted(self) -> bool:
        """Whether Sentry kept the event.

        A 200 that comes with a rate limit may mean that it did not.
        """
        return 200 <= self.status < 300 and not self.retry_after


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """Refuses redirects. A redirected POST becomes a GET, whose 200 would pass for delivery."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class _CheckedTransport(Transport):
    answer = Answer()
    timeout = 0.0

    def __init__(self, dsn: str) -> None:
        super().__init__({"dsn": dsn})
        assert self.parsed_dsn
        self._auth = self.parsed_dsn.to_auth(f"sentry.python/{VERSION}")
        self._opener = urllib.request.build_opener(_NoRedirect)

    def capture_envelope(self, envelope: Envelope) -> None:
        headers = {
            "Content-Type": "application/x-sentry-envelope",
            "Content-Encoding": "gzip",
            "User-Agent": str(self._auth.client),
            "X-Sentry-Auth": self._auth.to_header(),
        }
        body = gzip.compress(envelope.serialize())
        request = urllib.request.Request(self._auth.get_api_url(), body, headers)
        category = envelope.items[0].data_category
        try:
            with self._opener.open(request, timeout=self.timeout) as response:
                self.answer = Answer(
                    response.status, retry_after(response.status, response.headers, category)
                )
        except urllib.error.HTTPError as refusal:
            with refusal:
                self.answer = Answer(
                    refusal.code, retry_after(refusal.code, refusal.headers, category)
                )
        except (OSError, HTTPException, ValueError):
            self.answer = Answer()


class SentryClient:
    """Posts events to Sentry. Only one thread may use it at a time."""

    def __init__(self, dsn: str) -> None:
        self._transport = _CheckedTransport(dsn)
        self._client = Client(
            dsn=dsn,
            transport=self._transport,
            release="",  # Unset, the SDK would run git. Each event has its own.
            default_integrations=False,
            auto_enabling_integrations=False,
            attach_stacktrace=False,
            enable_backpressure_handling=False,
            send_client_reports=False,
            spotlight=False,
        )

    def send(self, event: dict[str, Any], timeout: float) -> Answer:
        self._transport.answer, self._transport.timeout = Answer(), timeout
        self._client.capture_event(cast(Any, event))
        return self._transport.answer


def retry_after(status: int, headers: Message, category: str) -> float:
    """Return the seconds for which an answer's headers ask us to send no more of a category."""
    written = headers.get("Retry-After", "").strip() if status >= 300 else ""
    limits = _LIMIT.findall(headers.get("X-Sentry-Rate-Limits", ""))
    own = [float(wait) for wait, names in limits if not names or category in names.split(";")]
    if own:
        seconds = max(own)
    elif re.fullmatch(r"[0-9]+(\.[0-9]+)?", written):
        seconds = float(written)
    else:
        try:
            seconds = parsedate_to_datetime(written).timestamp() - time.time()
        except (ValueError, OverflowError):
            seconds = _BARE_429_SECONDS if status == 429 else 0
    return min(max(seconds, 0), _LONGEST_WAIT_SECONDS)
