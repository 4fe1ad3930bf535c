"""Which reads are tried again, and when."""

import random
import re
from collections.abc import Iterator

from shadowplan.lifecycle.provider import IMPORT, READ, READ_DATA, Message

_READS = (READ, READ_DATA, IMPORT)
_BACKOFF_SECONDS = (0.25, 1.0, 3.0)
# The protocol has no flag for it, so a passing failure is told by the words that SDKs use.
_PASSING = re.compile(
    r"\b(408|429|500|502|503|504|EOF)\b|time(d)? ?out|deadline exceeded|throttl|temporar"
    r"|rate ?(limit|exceed)|too many requests|unavailable|try again"
    r"|connection (reset|refused)|broken pipe|giving up after",
    re.IGNORECASE,
)


def pauses(method: str) -> Iterator[float]:
    """Yield the seconds to wait before each further try."""
    if method in _READS:
        for seconds in _BACKOFF_SECONDS:
            yield seconds * random.uniform(0.75, 1.25)


def failed_in_passing(response: Message) -> bool:
    """Whether a response has errors, all of which are of a kind that may pass by itself."""
    errors = [
        diagnostic
        for diagnostic in response.get("diagnostics", ())
        if diagnostic["severity"] == "error"
    ]
    texts = [f"{error.get('summary', '')} {error.get('detail', '')}" for error in errors]
    return bool(texts) and all(map(_PASSING.search, texts))
