"""Keys, and the one pipeline through which everything stored is encoded and encrypted.

    format (1 byte) | flags (1) | key id (4) | nonce (12) | AES-256-GCM of msgpack

The header and the record's place, such as its instance id, are authenticated, so a record cannot
be moved. Format 3 seals everything with the main key.

Formats 1 and 2 also had a shadow key, which is derived from the main key. It opens each record of
format 1 that is not flagged secret. Format 2 added pairs of a secret record and a disguised copy:

    2 | flags (1) | key id (4) | length of the first (4) | the record | its copy

Those still open. A shadow key is accepted only to read an export of that time.
"""

import base64
import hmac
import os
import ssl
from copy import copy as shallow_copy
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.records import compression
from shadowplan.records.citations import with_citations, without_citations

FORMAT = 3
_TWO_TIERS, _PAIR = 1, 2

_MAIN, _SHADOW = "spmain1_", "spshadow1_"
_SECRET = 1
_HEADER_BYTES, _NONCE_BYTES, _TAG_BYTES = 6, 12, 16

# As strong as os.urandom, and as safe across forks, but it keeps the GIL. With many threads at
# work, giving that up costs more than sealing a record.
random_bytes = ssl.RAND_bytes

T = TypeVar("T")
_encoder = msgspec.msgpack.Encoder()


class Values(Protocol):
    def put(self, value: str | bytes) -> str: ...
    def get(self, name: str) -> str | bytes: ...


class _Key:
    def __init__(self, written: str) -> None:
        prefix = _MAIN if written.startswith(_MAIN) else _SHADOW
        material = _material(written, prefix)
        main = material if prefix == _MAIN else None
        shadow = _derive(main, "shadow key") if main else material
        self.id = _derive(shadow, "key id")[:4]
        self.shadow_cipher = AESGCM(_derive(shadow, "encryption"))
        self.main_cipher = AESGCM(_derive(main, "encryption")) if main else None
        self.digests = hmac.new(_derive(main or shadow, "digests"), digestmod="sha256")


class Keyring:
    """One key, or several separated by commas: the first seals, and all of them open."""

    def __init__(self, written: str) -> None:
        self._keys = [_Key(part.strip()) for part in written.strip(", \r\n").split(",")]
        self._by_id = {key.id: key for key in reversed(self._keys)}
        self._values: Values | None = None

    def citing(self, values: Values) -> "Keyring":
        """Return the same keys, with a place for large values."""
        keyring = shallow_copy(self)
        keyring._values = values
        return keyring

    @property
    def ids(self) -> list[str]:
        return [key.id.hex() for key in self._keys]

    def require_main(self) -> None:
        """Refuse a shadow key, which can neither read a live journal nor seal anything."""
        if any(key.main_cipher is None for key in self._keys):
            raise WrongKeyError(
                "SHADOWPLAN_KEY holds a shadow key, which now only replays an old export with "
                "`replay --from`. Give a shadow the main key, with a Redis user that cannot write. "
                "Give CI a token, and never the main key: see `shadowplan tokens --help`."
            )

    def digest(self, data: bytes) -> str:
        """Return a digest of the data, from which nobody can guess it without the key."""
        keyed = self._keys[0].digests.copy()  # Unlike hmac.digest, this keeps the GIL.
        keyed.update(data)
        return keyed.digest()[:16].hex()

    def seal(
        self, record: object, place: str, *, cite: bool = False, compress: bool | None = None
    ) -> bytes:
        """Encode and encrypt a record. Unless `compress` decides, a large one is compressed.

        With `cite`, its large values are stored apart, once. That is only for a record that
        retention drops with the feed or the run.
        """
        plain = _encoder.encode(record)
        if compress is None:
            compress = compression.is_worth_compressing(plain)
        if cite and self._values:
            plain = with_citations(plain, self._values.put)
        flag = compression.NONE
        if compress:
            plain, flag = compression.compressed(plain)
        return self._encrypt(plain, place, flag)

    def open(self, sealed: bytes, place: str, type_: type[T] | Any) -> T:
        try:
            plain = self.plain(sealed, place)
            if self._values:
                plain = without_citations(plain, self._values.get)
            record: T = _decoder(cast(Any, type_)).decode(plain)
        except (ValueError, msgspec.MsgspecError, RecursionError, OverflowError):
            raise _damaged(place) from None
        return record

    def plain(self, sealed: bytes, place: str) -> bytes:
        """Return a record's msgpack, in which large values may be only cited."""
        plain = compression.decompressed(*self._decrypt(sealed, place))
        if plain is None:
            raise _damaged(place)
        return plain

    def is_current(self, sealed: bytes) -> bool:
        """Whether a record has today's format and the first key, so that `reseal` has no work."""
        return sealed[:1] == bytes((FORMAT,)) and sealed[2:_HEADER_BYTES] == self._keys[0].id

    def reseal(self, sealed: bytes, place: str) -> bytes:
        """Return the same record in today's format, under the first key, and without any copy."""
        content, flag = self._decrypt(sealed, place)
        return self._encrypt(content, place, flag)

    def _decrypt(self, sealed: bytes, place: str) -> tuple[bytes, int]:
        """Return a record's content, and the flag that says how that is compressed."""
        if sealed[:1] == bytes((_PAIR,)):
            sealed = self._half_of_pair(sealed)
        if len(sealed) < _HEADER_BYTES + _NONCE_BYTES + _TAG_BYTES or not sealed[0]:
            raise _damaged(place)
        if sealed[0] > FORMAT:
            raise RecordError(
                f"The record of {place} has format {sealed[0]}, and this release reads up to "
                f"format {FORMAT}. Upgrade shadowplan here."
            )
        header, body = sealed[:_HEADER_BYTES], _HEADER_BYTES + _NONCE_BYTES
        cipher = self._cipher(header, place)
        try:
            nonce = sealed[_HEADER_BYTES:body]
            content = cipher.decrypt(nonce, memoryview(sealed)[body:], header + place.encode())
        except InvalidTag:
            raise _damaged(place) from None
        return content, header[1] & compression.FLAGS

    def _half_of_pair(self, pair: bytes) -> bytes:
        """Return the real record, or for a shadow key its copy."""
        start = _HEADER_BYTES + 4
        end = start + int.from_bytes(pair[_HEADER_BYTES:start])
        key = self._by_id.get(pair[2:_HEADER_BYTES])
        return pair[end:] if key and key.main_cipher is None else pair[start:end]

    def _encrypt(self, content: bytes, place: str, flag: int) -> bytes:
        key = self._keys[0]
        if key.main_cipher is None:
            self.require_main()
        assert key.main_cipher
        header = bytes((FORMAT, flag)) + key.id
        nonce = random_bytes(_NONCE_BYTES)
        return header + nonce + key.main_cipher.encrypt(nonce, content, header + place.encode())

    def _cipher(self, header: bytes, place: str) -> AESGCM:
        key = self._by_id.get(header[2:])
        if key is None:
            raise WrongKeyError(
                f"The record of {place} was sealed with key {header[2:].hex()}, and "
                f"SHADOWPLAN_KEY holds {', '.join(self.ids)}. Add that key to it, after a comma."
            )
        if opens_with_shadow_key(header):
            return key.shadow_cipher
        if key.main_cipher is None:
            raise WrongKeyError(f"A shadow key does not open {place}. Use the main key.")
        return key.main_cipher


def opens_with_shadow_key(sealed: bytes) -> bool:
    """Whether a shadow key of an earlier release opens this record, or a copy that it carries."""
    if len(sealed) < 2:
        return False
    return sealed[0] == _PAIR or (sealed[0] == _TWO_TIERS and not sealed[1] & _SECRET)


def new_key() -> str:
    return _written(_MAIN, os.urandom(32))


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
