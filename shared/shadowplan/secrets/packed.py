"""Text inside base64, which may be gzipped too, as a machine's user data is."""

import base64
import re
import zlib
from contextlib import suppress
from functools import lru_cache

_RUN = re.compile(r"[A-Za-z0-9+/]{12,}={0,2}")
_GZIP = b"\x1f\x8b\x08"
_LARGEST = 16 << 20
_USUAL = 128  # Most stretches are names and digests, which come again and again.


def runs_in(text: str) -> dict[str, str]:
    """Return each stretch of text that could be base64, with all that it could decode to."""
    return {
        run: (_usual_readings if len(run) <= _USUAL else _readings)(run)
        for run in _RUN.findall(text)
    }


def _readings(run: str) -> str:
    return "\0".join(_opened(run[skip:]).decode(errors="ignore") for skip in range(4))


_usual_readings = lru_cache(1024)(_readings)


def _decoded(run: str) -> bytes:
    digits = run.rstrip("=")
    return base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def _opened(run: str) -> bytes:
    data = _decoded(run)
    if (start := data.find(_GZIP)) >= 0:
        with suppress(zlib.error):
            return data[:start] + zlib.decompressobj(wbits=31).decompress(data[start:], _LARGEST)
    return data
