"""Keys, and the one pipeline through which everything stored is encoded and encrypted.

    format (1 byte) | flags (1) | key id (4) | nonce (12) | AES-256-GCM of msgpack

A secret record that has a copy with stand-ins is a pair of those, the second under the shadow key:

    2 | flags (1) | key id (4) | length of the first (4) | the record | its copy

The header and the record's place, such as its instance id, are authenticated, so a record cannot
be moved. The shadow key is derived from the main key and opens only what is not flagged secret.
"""

import base64
import hmac
import os
import ssl
import zlib
from copy import copy as shallow_copy
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.records.citations import with_citations, without_citations

FORMAT = 1
_PAIR = 2

_MAIN, _SHADOW = "spmain1_", "spshadow1_"
_SECRET, _COMPRESSED = 1, 2
_HEADER_BYTES, _NONCE_BYTES, _TAG_BYTES = 6, 12, 16
_COMPRESS_FROM_BYTES = 4096
_MAX_PLAIN_BYTES = 1 << 30

# As strong as os.urandom, and as safe across forks, but it keeps the GIL. With many threads at
# work, giving that up costs more than sealing a record.
random_bytes = ssl.RAND_bytes

T = TypeVar("T")
_encoder = msgspec.msgpack.Encoder()


class NeedsMainKeyError(WrongKeyError):
    """The record holds a sensitive value, and only the shadow key is at hand."""


class Values(Protocol):
    def put(self, value: str | bytes, secret: bool) -> str: ...
    def get(self, name: str) -> str | bytes: ...


class _Key:
    def __init__(self, written: str) -> None:
        prefix = _MAIN if written.startswith(_MAIN) else _SHADOW
        material = _material(written, prefix)
        main = material if prefix == _MAIN else None
        self.shadow = _derive(main, "shadow key") if main else material
        self.id = _derive(self.shadow, "key id")[:4]
        self.open_cipher = AESGCM(_derive(self.shadow, "encryption"))
        self.secret_cipher = AESGCM(_derive(main, "encryption")) if main else None
        self.digests = hmac.new(_derive(main or self.shadow, "digests"), digestmod="sha256")


class Keyring:
    """One key, or several separated by commas: the first seals, and all of them open."""

    def __init__(self, written: str) -> None:
        self._keys = [_Key(part.strip()) for part in written.strip(", \r\n").split(",")]
        self._by_id = {key.id: key for key in reversed(self._keys)}
        self._values: Values | None = None

    def citing(self, values: Values) -> "Keyring":
        """The same keys, with a place for large values."""
        keyring = shallow_copy(self)
        keyring._values = values
        return keyring

    @property
    def is_main(self) -> bool:
        return self._keys[0].secret_cipher is not None

    @property
    def ids(self) -> list[str]:
        return [key.id.hex() for key in self._keys]

    def shadow_keys(self) -> str:
        return ",".join(_written(_SHADOW, key.shadow) for key in self._keys)

    def require_main(self) -> None:
        if not self.is_main:
            raise NeedsMainKeyError(
                "SHADOWPLAN_KEY holds the shadow key, but this needs the main key."
            )

    def digest(self, data: bytes) -> str:
        """Equal for equal data, and useless for guessing it without the key."""
        keyed = self._keys[0].digests.copy()  # Unlike hmac.digest, this keeps the GIL.
        keyed.update(data)
        return keyed.digest()[:16].hex()

    def seal(
        self,
        record: object,
        place: str,
        *,
        secret: bool = True,
        copy: object = None,
        cite: bool = False,
        compress: bool = False,
    ) -> bytes:
        """The shadow key opens a secret record's `copy` in its place. `cite` is only for a record
        that retention drops with the feed or the run. A large one is always compressed."""

        def sealed(part: object, secret: bool) -> bytes:
            plain = _encoder.encode(part)
            is_large = len(plain) >= _COMPRESS_FROM_BYTES
            if cite and (values := self._values):
                plain = with_citations(plain, lambda value: values.put(value, secret))
            return self._encrypt(plain, place, secret, compress or is_large)

        if copy is None or not secret:
            return sealed(record, secret)
        return _paired(sealed(record, True), sealed(copy, False))

    def citations(self, sealed: bytes, place: str) -> set[str]:
        names: set[str] = set()

        def note(name: str) -> str:
            names.add(name)
            return name

        for part in _parts(sealed):
            without_citations(self._decrypt(part, place), note)
        return names

    def open_copy(self, sealed: bytes, place: str, type_: type[T] | Any) -> T | None:
        """What the shadow key would get, if anything."""
        part = _parts(sealed)[-1]
        return None if is_secret(part) else self.open(part, place, type_)

    def open(self, sealed: bytes, place: str, type_: type[T] | Any) -> T:
        try:
            parts = _parts(sealed)
            key = self._by_id.get(sealed[2:_HEADER_BYTES]) if parts[1:] else None
            sealed = parts[-1] if key and key.secret_cipher is None else parts[0]
            plain = self._decrypt(sealed, place)
            plain = without_citations(plain, self._values.get) if self._values else plain
            record: T = _decoder(cast(Any, type_)).decode(plain)
        except (ValueError, msgspec.MsgspecError, RecursionError, OverflowError):
            raise _damaged(place) from None
        return record

    def has_first_key(self, sealed: bytes) -> bool:
        return sealed[2:_HEADER_BYTES] == self._keys[0].id

    def reseal(self, sealed: bytes, place: str) -> bytes:
        """The same record under the first key."""
        parts = [
            self._encrypt(
                self._decrypt(one, place), place, is_secret(one), bool(one[1] & _COMPRESSED)
            )
            for one in _parts(sealed)
        ]
        return _paired(*parts) if parts[1:] else parts[0]

    def _encrypt(self, plain: bytes, place: str, secret: bool, compress: bool) -> bytes:
        key = self._keys[0]
        if secret:
            self.require_main()
        cipher = key.secret_cipher if secret and key.secret_cipher else key.open_cipher
        flags = _SECRET if secret else 0
        if compress:
            plain, flags = zlib.compress(plain, 1), flags | _COMPRESSED
        header = bytes((FORMAT, flags)) + key.id
        nonce = random_bytes(_NONCE_BYTES)
        return header + nonce + cipher.encrypt(nonce, plain, header + place.encode())

    def _decrypt(self, sealed: bytes, place: str) -> bytes:
        if len(sealed) < _HEADER_BYTES + _NONCE_BYTES + _TAG_BYTES or sealed[0] < FORMAT:
            raise _damaged(place)
        if sealed[0] > FORMAT:
            raise RecordError(
                f"The record of {place} has format {sealed[0]}, and this release reads up to "
                f"format {_PAIR}. Upgrade shadowplan here."
            )
        header, body = sealed[:_HEADER_BYTES], _HEADER_BYTES + _NONCE_BYTES
        cipher = self._cipher(header, place)
        try:
            nonce = sealed[_HEADER_BYTES:body]
            plain = cipher.decrypt(nonce, sealed[body:], header + place.encode())
        except InvalidTag:
            raise _damaged(place) from None
        if not header[1] & _COMPRESSED:
            return plain
        try:
            return zlib.decompressobj().decompress(plain, _MAX_PLAIN_BYTES)
        except zlib.error:
            raise _damaged(place) from None

    def _cipher(self, header: bytes, place: str) -> AESGCM:
        key = self._by_id.get(header[2:])
        if key is None:
            raise WrongKeyError(
                f"The record of {place} was sealed with key {header[2:].hex()}, and "
                f"SHADOWPLAN_KEY holds {', '.join(self.ids)}. Add that key to it, after a comma."
            )
        cipher = key.secret_cipher if is_secret(header) else key.open_cipher
        if cipher is None:
            raise NeedsMainKeyError(
                f"The record of {place} holds a sensitive value, which the shadow key cannot open."
            )
        return cipher


def _paired(*parts: bytes) -> bytes:
    real, copy = parts
    return bytes((_PAIR, _SECRET)) + real[2:_HEADER_BYTES] + len(real).to_bytes(4) + real + copy


def _parts(sealed: bytes) -> list[bytes]:
    if sealed[:1] != bytes((_PAIR,)):
        return [sealed]
    start = _HEADER_BYTES + 4
    end = start + int.from_bytes(sealed[_HEADER_BYTES:start])
    return [sealed[start:end], sealed[end:]]


def has_copy(sealed: bytes) -> bool:
    return len(_parts(sealed)) > 1


def new_key() -> str:
    return _written(_MAIN, os.urandom(32))


def is_secret(sealed: bytes) -> bool:
    return len(sealed) > 1 and bool(sealed[1] & _SECRET)


@cache
def _decoder(type_: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(type_)


def _derive(material: bytes, purpose: str) -> bytes:
    return hmac.digest(material, f"shadowplan 1 {purpose}".encode(), "sha256")


def _written(prefix: str, material: bytes) -> str:
    # The checksum turns a mistyped key into an error instead of another valid key.
    return prefix + base64.urlsafe_b64encode(material + _derive(material, prefix)[:4]).decode()


def _material(written: str, prefix: str) -> bytes:
    try:
        material = base64.urlsafe_b64decode(written.removeprefix(prefix))[:32]
    except ValueError:
        material = b""
    if len(material) != 32 or _written(prefix, material) != written:
        raise InputError(
            "SHADOWPLAN_KEY is not a whole key. Copy it again, exactly as "
            "`shadowplan keygen` printed it."
        )
    return material


def _damaged(place: str) -> RecordError:
    return RecordError(f"The record of {place} is damaged. Restore it from a backup.")
