"""Gzip with the very bytes that OpenTofu writes, which zlib's settings cannot give.

Other bytes would be as valid, but would show as a change to an adopted state, and a change to
`user_data` replaces a machine. The format is RFC 1951. These are the choices that it leaves open:

- A match is at least 4 bytes, and one of exactly 4 lies within 4,096. It is put off by one byte if
  the next is longer, unless it has 16 bytes. A search ends at 128 places or 128 bytes.
- Input is seen through 64 KiB that move on by 32 KiB when under 262 bytes are left.
- A block has 16,384 symbols, in the smallest of the three forms. Two empty blocks end the stream.
"""

import struct
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby

_WINDOW = 1 << 15
_BLOCK = 1 << 14
_END_OF_BLOCK = 256
_HEADER = bytes.fromhex("1f8b08000000000000ff")

_LENGTH_BITS = [*(max(0, code // 4 - 1) for code in range(28)), 0]
_LENGTHS = [*accumulate((1 << bits for bits in _LENGTH_BITS[:27]), initial=3), 258]
_DISTANCE_BITS = [max(0, code // 2 - 1) for code in range(30)]
_DISTANCES = list(accumulate((1 << bits for bits in _DISTANCE_BITS[:29]), initial=1))
_FIXED = [8] * 144 + [9] * 112 + [7] * 24 + [8] * 8
_HEADER_ORDER = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)

# A byte, or a match's length and distance.
_Token = int | tuple[int, int]


def gzip(data: bytes, spend: Callable[[int], None]) -> bytes:
    stream = bytearray(_HEADER)
    bits = ""
    for tokens, plain in _blocks(data, spend):
        block, size = _coded(tokens)
        if plain is not None and len(plain) < 1 << 16 and (len(plain) + 5) * 8 < size:
            _store(stream, bits, plain, last=False)
            bits = ""
        else:
            bits = _drain(stream, bits + block)
    _store(stream, bits, b"", last=False)
    _store(stream, "", b"", last=True)
    return bytes(stream) + struct.pack("<II", zlib.crc32(data), len(data) & 0xFFFFFFFF)


class _Matcher:
    """Chains the places whose four bytes have the same hash."""

    def __init__(self, data: bytes, spend: Callable[[int], None]) -> None:
        self.data = data
        self.spend = spend
        self.latest: dict[int, int] = {}
        self.earlier = [-1] * _WINDOW

    def note(self, at: int) -> int:
        """Add a place to its chain, and return the previous place with the same hash, or -1."""
        key = (int.from_bytes(self.data[at : at + 4]) * 0x1E35A7BD & 0xFFFFFFFF) >> 15
        previous = self.earlier[at % _WINDOW] = self.latest.get(key, -1)
        self.latest[key] = at
        return previous

    def longest(self, at: int, place: int, oldest: int, most: int) -> tuple[int, int]:
        """Return the length and the distance of the best match, following the chain from
        `place`.
        """
        data, best, distance, tries = self.data, 3, 0, 0
        ahead = int.from_bytes(data[at : at + most])
        while place >= oldest and tries < 128:
            tries += 1
            if data[place + best] == data[at + best]:
                unlike = ahead ^ int.from_bytes(data[place : place + most])
                length = most - (unlike.bit_length() + 7) // 8
                if length > best and (length > 4 or at - place <= 4096):
                    best, distance = length, at - place
                    if length >= min(128, most):
                        break
            if place == at - _WINDOW:
                break
            place = self.earlier[place % _WINDOW]
        self.spend(tries >> 2)
        return best, distance


def _blocks(
    data: bytes, spend: Callable[[int], None]
) -> Iterator[tuple[list[_Token], bytes | None]]:
    """Yield the tokens of each block, with its input if that is still inside the window."""
    spend(len(data))
    matcher = _Matcher(data, spend)
    tokens: list[_Token] = []
    at = base = start = 0
    held: tuple[int, int] | None = None
    while at < len(data):
        if len(data) > base + 2 * _WINDOW and base + 2 * _WINDOW - at < 262:
            base += _WINDOW
        found, left = (3, 0), len(data) - at
        if left >= 4:
            place, oldest = matcher.note(at), max(base, at - _WINDOW)
            if place >= oldest and (held is None or held[0] < min(16, left)):
                found = matcher.longest(at, place, oldest, min(258, left))
        if held and held[1] and found[0] <= held[0]:
            tokens.append(held)
            done = at - 1 + held[0]
            for inside in range(at + 1, min(done, len(data) - 3)):
                matcher.note(inside)
            at, held = done, None
        else:
            if held:
                tokens.append(data[at - 1])
            done, at, held = at, at + 1, found
        if len(tokens) == _BLOCK:
            yield tokens, data[start:done] if start >= base else None
            tokens, start = [], done
    if held:
        tokens.append(data[-1])
    if tokens:
        yield tokens, data[start:] if start >= base else None


def _bits(value: int, width: int) -> str:
    """Spell a number's bits in the order in which they are written, the lowest first."""
    return f"{value:0{width}b}"[::-1] if width else ""


def _drain(stream: bytearray, bits: str) -> str:
    """Move the whole bytes among these bits to the stream, and return the bits that are left."""
    whole = len(bits) // 8
    stream += int(bits[: whole * 8][::-1] or "0", 2).to_bytes(whole, "little")
    return bits[whole * 8 :]


def _store(stream: bytearray, bits: str, plain: bytes, last: bool) -> None:
    _drain(stream, bits + _bits(last, 3) + "0" * 7)
    stream += struct.pack("<HH", len(plain), len(plain) ^ 0xFFFF) + plain


def _code_lengths(counts: Counter[int], limit: int) -> list[int]:
    """Find each symbol's code length by package-merge.

    Where weights are equal, a package comes before a symbol.
    """
    leaves = sorted((count, 1, [symbol]) for symbol, count in counts.items())
    row = leaves
    for _ in range(min(limit, len(leaves) - 1) - 1):
        pairs = zip(row[::2], row[1::2], strict=False)
        packages = [(first[0] + second[0], 0, first[2] + second[2]) for first, second in pairs]
        row = sorted(packages + leaves, key=lambda item: item[:2])
    used = Counter(symbol for item in row[: max(1, 2 * len(leaves) - 2)] for symbol in item[2])
    return [used[symbol] for symbol in range(max(counts) + 1)]


def _codes(lengths: Sequence[int]) -> dict[int, str]:
    codes = {}
    code = last = 0
    for length, symbol in sorted((size, symbol) for symbol, size in enumerate(lengths) if size):
        code <<= length - last
        codes[symbol] = f"{code:0{length}b}"
        code, last = code + 1, length
    return codes


def _runs(lengths: list[int]) -> Iterator[tuple[int, str]]:
    """Yield code lengths as run-length symbols, each with its extra bits."""
    for length, run in groupby(lengths):
        left = len(list(run))
        if length:
            yield length, ""
            left -= 1
        while left >= 3:
            if length:
                symbol, least, width = 16, 3, 2
            elif left > 10:
                symbol, least, width = 18, 11, 7
            else:
                symbol, least, width = 17, 3, 3
            taken = min(left, least + (1 << width) - 1)
            yield symbol, _bits(taken - least, width)
            left -= taken
        yield from [(length, "")] * left


def _tables(literals: list[int], distances: list[int]) -> str:
    runs = list(_runs(literals + distances))
    lengths = _code_lengths(Counter(symbol for symbol, _ in runs), 7)
    listed = [lengths[symbol] if symbol < len(lengths) else 0 for symbol in _HEADER_ORDER]
    while len(listed) > 4 and not listed[-1]:
        listed.pop()
    codes = _codes(lengths)
    sizes = _bits(len(literals) - 257, 5) + _bits(len(distances) - 1, 5) + _bits(len(listed) - 4, 4)
    coded = "".join(codes[symbol] + extra for symbol, extra in runs)
    return sizes + "".join(_bits(length, 3) for length in listed) + coded


def _split(value: int, starts: list[int], widths: list[int]) -> tuple[int, str]:
    code = bisect_right(starts, value) - 1
    return code, _bits(value - starts[code], widths[code])


def _coded(tokens: list[_Token]) -> tuple[str, int]:
    """Return a block's bits, and the size that it is judged by, which counts at least one
    distance.
    """
    rows: list[tuple[int, str, int | None, str]] = []
    for token in [*tokens, _END_OF_BLOCK]:
        if isinstance(token, int):
            rows.append((token, "", None, ""))
        else:
            code, extra = _split(token[0], _LENGTHS, _LENGTH_BITS)
            rows.append((257 + code, extra, *_split(token[1], _DISTANCES, _DISTANCE_BITS)))
    far = Counter(row[2] for row in rows if row[2] is not None)
    literals = _code_lengths(Counter(row[0] for row in rows), 15)
    distances = _code_lengths(far or Counter([0]), 15)

    def written(head: str, literals: list[int], distances: list[int]) -> tuple[str, int]:
        literal_codes, distance_codes = _codes(literals), _codes(distances)
        parts = [head]
        for literal, length_bits, distance, distance_bits in rows:
            parts.append(literal_codes[literal] + length_bits)
            if distance is not None:
                parts.append(distance_codes[distance] + distance_bits)
        bits = "".join(parts)
        return bits, len(bits) + (0 if far else distances[0])

    own = written("001" + _tables(literals, distances), literals, distances)
    return min(written("010", _FIXED, [5] * 30), own, key=lambda form: form[1])
