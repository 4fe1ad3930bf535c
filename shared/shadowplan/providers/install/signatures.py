"""The OpenPGP signature of a release's checksums."""

from collections.abc import Iterable


def is_signed(document: bytes, signature: bytes, armored_keys: Iterable[str]) -> bool:
    import pysequoia

    try:
        keys = [one for key in armored_keys for one in pysequoia.Cert.split_bytes(key.encode())]
        detached = pysequoia.Sig.from_bytes(signature)
        return bool(
            pysequoia.verify(bytes=document, store=lambda _: keys, signature=detached).valid_sigs
        )
    except RuntimeError:
        return False
