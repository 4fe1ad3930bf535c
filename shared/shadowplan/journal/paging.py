"""Reading Redis in pages that are bounded by bytes, since one value can take many megabytes.

Sizes are asked for first. A value that is larger than a page gets a page of its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from redis.exceptions import NoPermissionError

from shadowplan.journal.connection import Redis
from shadowplan.journal.store import pages

PAGE_BYTES = 8 << 20

T = TypeVar("T")


def pages_by_size(sized: Iterable[tuple[T, int]], limit: int = 0) -> Iterator[list[T]]:
    """Group items, each given with its size, into pages of at most `limit` bytes, or the usual."""
    limit = limit or PAGE_BYTES
    page: list[T] = []
    used = 0
    for item, size in sized:
        if page and used + size > limit:
            yield page
            page, used = [], 0
        page.append(item)
        used += size
        # Do not hold a full page while the next item, which may be large too, is being read.
        if used >= limit:
            yield page
            page, used = [], 0
    if page:
        yield page


def fits_a_page(size: int) -> bool:
    return size <= PAGE_BYTES


def key_sizes(redis: Redis, keys: Sequence[str]) -> list[int]:
    """Return the bytes that each key takes in Redis, or 0 for one that does not exist."""
    pipeline = redis.pipeline(transaction=False)
    for key in keys:
        pipeline.memory_usage(key, samples=0)
    return _sizes(pipeline)


def field_sizes(redis: Redis, key: str, fields: Sequence[str]) -> list[int]:
    """Return the length of each field's value, or 0 for a field that the hash lacks."""
    pipeline = redis.pipeline(transaction=False)
    for field in fields:
        pipeline.hstrlen(key, field)
    return _sizes(pipeline)


def read_fields(redis: Redis, key: str, fields: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each of these fields that the hash has, with its value."""
    for batch in pages(fields):
        for page in pages_by_size(zip(batch, field_sizes(redis, key, batch), strict=True)):
            for field, value in zip(page, redis.hmget(key, page), strict=True):
                if value is not None:
                    yield field, value


def read_hashes(redis: Redis, keys: Iterable[str]) -> Iterator[tuple[str, str, bytes]]:
    """Yield the key, the name and the value of every field of these hashes."""
    for batch in pages(keys):
        small = []
        for key, size in zip(batch, key_sizes(redis, batch), strict=True):
            if size <= PAGE_BYTES:
                small.append((key, size))
                continue
            for field, value in read_fields(redis, key, field_names(redis, key)):
                yield key, field, value
        for page in pages_by_size(small):
            pipeline = redis.pipeline(transaction=False)
            for key in page:
                pipeline.hgetall(key)
            for key, fields in zip(page, pipeline.execute(), strict=True):
                for name, value in fields.items():
                    yield key, name.decode(), value


def read_lists(redis: Redis, keys: Sequence[str]) -> Iterator[tuple[str, int, bytes]]:
    """Yield the key, the index and the value of every item of these lists."""
    small = []
    for key, size in zip(keys, key_sizes(redis, keys), strict=True):
        if fits_a_page(size):
            small.append((key, size))
            continue
        for index in range(redis.llen(key)):
            if (value := redis.lindex(key, index)) is not None:
                yield key, index, value
    for page in pages_by_size(small):
        pipeline = redis.pipeline(transaction=False)
        for key in page:
            pipeline.lrange(key, 0, -1)
        for key, values in zip(page, pipeline.execute(), strict=True):
            for index, value in enumerate(values):
                yield key, index, value


def field_names(redis: Redis, key: str) -> list[str]:
    return [field.decode() for field in redis.hkeys(key)]


def _sizes(pipeline: Any) -> list[int]:
    """Run a pipeline of size queries. A Redis user who may not ask gets pages by count alone."""
    sizes = []
    for reply in pipeline.execute(raise_on_error=False):
        if isinstance(reply, NoPermissionError) or reply is None:
            sizes.append(0)
        elif isinstance(reply, Exception):
            raise reply
        else:
            sizes.append(reply)
    return sizes
