"""Hashes, UUIDs and RSA."""

import hashlib
import re
import secrets
import uuid
from collections.abc import Callable
from contextlib import suppress

from shadowplan.language.functions.declare import INT, TEXT, FunctionError, Param, function
from shadowplan.language.functions.encoding.bytes_text import from_base64, to_base64
from shadowplan.language.functions.filesystem import reading
from shadowplan.language.functions.host import Host
from shadowplan.values.language_value import Val, number, string
from shadowplan.values.types import STRING

_NAMESPACES = {
    "dns": uuid.NAMESPACE_DNS,
    "url": uuid.NAMESPACE_URL,
    "oid": uuid.NAMESPACE_OID,
    "x500": uuid.NAMESPACE_X500,
}
_DASHED = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UUID = re.compile(rf"(?:urn:uuid:)?{_DASHED}|\{{{_DASHED}\}}|[0-9a-f]{{32}}")
_DEFAULT_COST = 10
_MAX_RSA_BITS = 16_384


def _declare_hash(name: str, algorithm: str, spell: Callable[[bytes], str]) -> None:
    def digest(data: bytes) -> str:
        return spell(hashlib.new(algorithm, data, usedforsecurity=False).digest())

    function(name, TEXT)(lambda text: digest(text.encode()))
    reading(f"file{name}", digest)


for _algorithm in ("md5", "sha1", "sha256", "sha512"):
    _declare_hash(_algorithm, _algorithm, bytes.hex)
for _algorithm in ("sha256", "sha512"):
    _declare_hash(f"base64{_algorithm}", _algorithm, to_base64)


@function("uuid", hosted=True)
def uuid_(host: Host) -> Val:
    return host.impure("uuid", (), lambda: string(str(uuid.UUID(bytes=secrets.token_bytes(16)))))


@function("uuidv5", TEXT, TEXT)
def uuidv5(namespace: str, name: str) -> str:
    if namespace not in _NAMESPACES and not _UUID.fullmatch(namespace.lower()):
        raise FunctionError("The namespace must be dns, url, oid, x500 or a UUID.", 0)
    return str(uuid.uuid5(_NAMESPACES.get(namespace) or uuid.UUID(namespace.lower()), name))


@function("bcrypt", Param(STRING, sees_marks=True), rest=INT, most=2, hosted=True)
def bcrypt_(host: Host, password: Val, cost: int = _DEFAULT_COST) -> Val:
    data = password.raw.encode()
    if len(data) > 72:
        raise FunctionError("bcrypt takes at most 72 bytes.", 0)
    if cost > 31:
        raise FunctionError("The cost must be at most 31.", 1)
    rounds = cost if cost >= 4 else _DEFAULT_COST
    # Charged in a plan too, so that an apply does not fail halfway.
    host.spend(16 << rounds)

    def make() -> Val:
        import bcrypt

        return string(bcrypt.hashpw(data, bcrypt.gensalt(rounds, b"2a")).decode())

    return host.impure("bcrypt", (password, number(rounds)), make)


@function("rsadecrypt", TEXT, TEXT, hosted=True)
def rsadecrypt(host: Host, ciphertext: str, pem: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

    data, key = from_base64(ciphertext), None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        is_ssh = "BEGIN OPENSSH" in pem
        load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
        # Testing a huge key's primes would take hours, and the arithmetic below is safe without.
        key = load(pem.encode(), None, unsafe_skip_rsa_key_validation=True)
    if not isinstance(key, RSAPrivateKey) or key.key_size > _MAX_RSA_BITS:
        raise FunctionError("An RSA private key in PEM form, with no passphrase, is required.", 1)
    private, size = key.private_numbers(), (key.key_size + 7) // 8
    host.spend(size**2 * private.d.bit_length() >> 14)
    # OpenSSL answers a wrong key with random bytes, which would pass for the password.
    block = pow(int.from_bytes(data), private.d, private.public_numbers.n).to_bytes(size)
    end = block.find(0, 2)
    if len(data) > size or block[:2] != b"\0\2" or end < 10:
        raise FunctionError("This key does not decrypt the ciphertext.", 0)
    return block[end + 1 :].decode(errors="replace")
