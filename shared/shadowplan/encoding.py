"""The one place where a user's file becomes text."""

import codecs


def as_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 that has a BOM, as PowerShell saves it.

    Raise `UnicodeError` if neither.
    """
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors)


def is_read_by_tools(name: str, data: bytes) -> bool:
    """Return whether terraform and tofu take a file's encoding: UTF-8, with one BOM only in HCL."""
    if not name.endswith(".json"):
        data = data.removeprefix(codecs.BOM_UTF8)
    return not data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
