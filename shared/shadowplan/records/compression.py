"""How a record is compressed before it is encrypted. Each way has a flag in the envelope.

A job's record holds each of its values about ten times: in its config, its plan, its calls and its
result. zlib sees a repeat only within 32 KiB, so a longer record goes through Zstandard, which
stores a value of megabytes once. That library is imported only when such a record is met.
"""

import zlib

NONE, ZLIB, ZSTANDARD = 0, 2, 4
FLAGS = ZLIB | ZSTANDARD

_COMPRESS_FROM_BYTES = 4096
_ZSTANDARD_FROM_BYTES = 1 << 16
_WINDOW_BITS = 27  # The most that any reader of the format accepts by default: 128 MiB.
_SAMPLE_FROM_BYTES = 1 << 20
_SAMPLES = 16
_SAMPLE_BYTES = 4096


def compressed(plain: bytes) -> tuple[bytes, int]:
    """Return the compressed record, and the flag that says how it was compressed."""
    if len(plain) < _ZSTANDARD_FROM_BYTES:
        return zlib.compress(plain, 1), ZLIB
    import zstandard

    parameters = zstandard.ZstdCompressionParameters.from_level(
        1, source_size=len(plain), enable_ldm=True, window_log=_WINDOW_BITS
    )
    return zstandard.ZstdCompressor(compression_params=parameters).compress(plain), ZSTANDARD


def decompressed(content: bytes, flag: int) -> bytes | None:
    """Return the record as it was, or None if it is damaged."""
    if flag == NONE:
        return content
    if flag == ZLIB:
        try:
            return zlib.decompress(content)
        except zlib.error:
            return None
    import zstandard

    try:
        return zstandard.decompress(content)
    except zstandard.ZstdError:
        return None


def is_worth_compressing(plain: bytes) -> bool:
    """Whether a record is large, and is not mostly something like a zip file.

    Samples from all over a very large record decide. Opening it compressed costs two more copies.
    """
    if len(plain) < _SAMPLE_FROM_BYTES:
        return len(plain) >= _COMPRESS_FROM_BYTES
    starts = range(0, len(plain), len(plain) // _SAMPLES)
    sample = b"".join(plain[start : start + _SAMPLE_BYTES] for start in starts)
    return len(zlib.compress(sample, 1)) < 0.9 * len(sample)
