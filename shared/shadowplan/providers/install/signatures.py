"""The OpenPGP signature of a release's checksums.

As in OpenTofu, a key's dates do not matter. The registry vouches for the key as it is now, and
publishers extend or let lapse their keys long after they have signed a release.
"""

from collections.abc import Iterable
from contextlib import suppress

from openpgp.composed import DetachedSignature, SignedPublicKey
from openpgp.errors import Error


def is_signed(document: bytes, signature: bytes, armored_keys: Iterable[str]) -> bool:
    """Tell whether one of the keys, which has not been revoked, signed the document."""
    for key in _read_keys(armored_keys):
        for detached in _read_signatures(signature):
            if _may_have_signed(key, detached):
                with suppress(Error):
                    detached.verify(key, document)
                    return True
    return False


def _read_keys(armored_keys: Iterable[str]) -> list[SignedPublicKey]:
    keys = []
    for armored in armored_keys:
        with suppress(Error):
            keys += SignedPublicKey.from_armor_many(armored)[0]
    return keys


def _read_signatures(signature: bytes) -> list[DetachedSignature]:
    with suppress(Error, UnicodeError):
        if signature.lstrip().startswith(b"-----"):
            return DetachedSignature.from_armor_many(signature.decode())[0]
        return DetachedSignature.from_bytes_many(signature)
    return []


def _may_have_signed(key: SignedPublicKey, detached: DetachedSignature) -> bool:
    signature = detached.signature
    if key.details.revocation_signatures or signature.hash_alg() == "md5":
        return False
    usable = {key.key_id, key.fingerprint}
    for subkey in key.public_subkeys:
        if all(binding.typ() != "subkey-revocation" for binding in subkey.signatures):
            usable |= {subkey.key.key_id, subkey.key.fingerprint}
    issuers = {*signature.issuer_key_id(), *signature.issuer_fingerprint()}
    return bool(issuers) and issuers <= usable
