"""Base64, gzip, character sets and URL escapes."""

import base64
import gzip
import io
import re
import zlib
from urllib.parse import quote_plus, unquote_plus

from shadowplan.language.functions.declare import OUTER_TEXT, TEXT, FunctionError, function
from shadowplan.language.functions.encoding import deflate
from shadowplan.language.functions.encoding.charsets import codec_for
from shadowplan.language.functions.host import Host

_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_CHUNK = 1 << 16


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    joined = text.replace("\r", "").replace("\n", "")
    if len(joined) % 4 or not _BASE64.fullmatch(joined):
        raise FunctionError("The string is not valid Base64.", 0)
    return base64.b64decode(joined)


@function("base64encode", TEXT)
def base64encode(text: str) -> str:
    return to_base64(text.encode())


@function("base64decode", OUTER_TEXT)
def base64decode(text: str) -> str:
    try:
        return from_base64(text).decode()
    except UnicodeDecodeError:
        raise FunctionError("The decoded bytes are not UTF-8 text.", 0) from None


@function("base64gzip", TEXT, hosted=True)
def base64gzip(host: Host, text: str) -> str:
    return to_base64(deflate.gzip(text.encode(), host.spend))


@function("base64gunzip", OUTER_TEXT, hosted=True)
def base64gunzip(host: Host, text: str) -> str:
    packed, data = from_base64(text), bytearray()
    try:
        if not packed:
            raise EOFError
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
            while chunk := stream.read(_CHUNK):
                host.spend(len(chunk) >> 4)
                data += chunk
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FunctionError("The decoded bytes are not valid gzip.", 0) from None
    return data.decode(errors="replace")


@function("textencodebase64", TEXT, TEXT)
def textencodebase64(text: str, charset: str) -> str:
    codec = codec_for(charset)
    try:
        if codec == "utf-16":
            return to_base64(f"\ufeff{text}".encode("utf-16-be"))
        return to_base64(text.encode(codec))
    except UnicodeEncodeError:
        raise FunctionError("The string has characters that this encoding lacks.", 0) from None


@function("textdecodebase64", TEXT, TEXT)
def textdecodebase64(text: str, charset: str) -> str:
    codec, data = codec_for(charset), from_base64(text)
    unmarked = codec == "utf-16" and data[:2] not in (b"\xff\xfe", b"\xfe\xff")
    decoded = data.decode("utf-16-be" if unmarked else codec, errors="replace")
    if "\ufffd" in decoded:
        raise FunctionError("The decoded bytes are not text in this encoding.", 0)
    return decoded


@function("urlencode", TEXT)
def urlencode(text: str) -> str:
    return quote_plus(text)


@function("urldecode", TEXT)
def urldecode(text: str) -> str:
    if _BAD_ESCAPE.search(text):
        raise FunctionError("A % must be followed by two hexadecimal digits.", 0)
    return unquote_plus(text)
