"""A private key's stand-in: another valid key, of its algorithm and size, that a seed decides."""

import math
import random
from functools import cache

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

_SMALL_FACTORS = math.prod(range(3, 2000, 2))


def other_key(pem: str, seed: bytes) -> str | None:
    """None if this is no key that can be read."""
    try:
        real = serialization.load_pem_private_key(
            pem.encode(), None, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    key: PrivateKeyTypes
    if isinstance(real, rsa.RSAPrivateKey):
        key = _rsa(real.key_size, int.from_bytes(seed[:3]))
    elif isinstance(real, ec.EllipticCurvePrivateKey):
        key = ec.derive_private_key(int.from_bytes(seed[:20]) + 1, real.curve)
    elif isinstance(real, ed25519.Ed25519PrivateKey):
        key = ed25519.Ed25519PrivateKey.from_private_bytes(seed[:32])
    else:
        return None
    formats = serialization.PrivateFormat
    form = formats.PKCS8 if "BEGIN PRIVATE KEY" in pem else formats.TraditionalOpenSSL
    written = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    return written.decode() if pem.endswith("\n") else written.decode().rstrip()


def _rsa(bits: int, seed: int) -> rsa.RSAPrivateKey:
    """Finding primes is slow, so all keys of a size share theirs, and differ in the exponent."""
    p, q = _prime(bits // 2, "p"), _prime(bits - bits // 2, "q")
    exponent = 65537 + 2 * seed
    while math.gcd(exponent, (p - 1) * (q - 1)) != 1:
        exponent += 2
    d = pow(exponent, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(exponent, p * q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


@cache
def _prime(bits: int, name: str) -> int:
    candidate = random.Random(f"{name} {bits}").getrandbits(bits) | 3 << (bits - 2) | 1
    while math.gcd(candidate, _SMALL_FACTORS) != 1 or pow(2, candidate - 1, candidate) != 1:
        candidate += 2
    return candidate
