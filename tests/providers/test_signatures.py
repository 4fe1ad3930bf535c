import pysequoia
import pytest

from shadowplan.providers.install.signatures import is_signed

# Made with gpg: the key in 2020, the signature in January 2021, and the key's new expiry that
# December. The exported key holds no self-signature from before the release.
EXTENDED_KEY = """\
-----BEGIN PGP PUBLIC KEY BLOCK-----

mDMEXgvhABYJKwYBBAHaRw8BAQdAznEMTo5mtNEywdJsEGcbflobu9ZxO6EtgCKz
jGEAqgC0G1Rlc3QgPHRlc3RAZXhhbXBsZS5pbnZhbGlkPoiWBBMWCAA+AhsDBQsJ
CAcCBhUKCQgLAgQWAgMBAh4BAheAFiEExfI5vcOItFsTg/WIWn7BXnLE1nIFAmGm
uwAFCSky4AAACgkQWn7BXnLE1nKrZgEA1x+gE6xfFsCtgPKTQIG713mJYy3VTIcM
YUoYAxIQgTsA/0F2fDihtjrHF8v44JhBU9J9Mn+Om6zHwITkdz48GYwP
=9dw+
-----END PGP PUBLIC KEY BLOCK-----
"""
SIGNATURE = b"""\
-----BEGIN PGP SIGNATURE-----

iHUEABYIAB0WIQTF8jm9w4i0WxOD9YhafsFecsTWcgUCX+5mAAAKCRBafsFecsTW
ci6mAQCh4qYzNf8So3iywv0xE4zeHinidR67MdKHCRbK91BRqwEApNE5LJqZEBM+
kpfVW9t2dkYyidRZevqPZiJAvcC9aA0=
=+aG/
-----END PGP SIGNATURE-----
"""


def test_a_key_whose_expiry_was_extended_after_the_release_still_vouches_for_it():
    assert is_signed(b"checksums", SIGNATURE, ["no key", EXTENDED_KEY])


@pytest.mark.parametrize(
    ("document", "signature"),
    [(b"other checksums", SIGNATURE), (b"checksums", b""), (b"checksums", b"-----\xff")],
)
def test_another_document_or_a_damaged_signature_fails(document, signature):
    assert not is_signed(document, signature, [EXTENDED_KEY])


def test_a_revoked_key_vouches_for_nothing():
    key = pysequoia.Tsk.generate("publisher")
    signature = pysequoia.sign(key.signer(), b"checksums", mode=pysequoia.SignatureMode.DETACHED)
    public = key.extract_certificate()
    revoked = pysequoia.Cert.from_bytes(bytes(public) + bytes(public.revoke(key.certifier())))
    assert is_signed(b"checksums", signature, [str(public)])
    assert not is_signed(b"checksums", signature, [str(revoked)])
