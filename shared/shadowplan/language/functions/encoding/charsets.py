"""Python's codec for each of the IANA character sets that OpenTofu has."""

from shadowplan.language.functions.declare import FunctionError

_CODECS = {
    "utf-8": "utf-8 csutf8",
    "utf-16": "utf-16 csutf16",
    "utf-16-be": "utf-16be csutf16be",
    "utf-16-le": "utf-16le csutf16le",
    "ascii": "us-ascii us csascii ansi_x3.4-1968 iso646-us ibm367 cp367",
    "iso8859-1": "latin1 l1 iso_8859-1 iso_8859-1:1987 ibm819 cp819 csisolatin1",
    "iso8859-2": "latin2 l2 iso_8859-2 csisolatin2",
    "iso8859-3": "latin3 l3 iso_8859-3 csisolatin3",
    "iso8859-4": "latin4 l4 iso_8859-4 csisolatin4",
    "iso8859-5": "cyrillic iso_8859-5",
    "iso8859-6": "arabic iso_8859-6",
    "iso8859-7": "greek greek8 iso_8859-7",
    "iso8859-8": "hebrew iso_8859-8 iso-8859-8-i",
    "iso8859-9": "latin5 l5 iso_8859-9 csisolatin5",
    "iso8859-10": "latin6 l6 csisolatin6",
    "iso8859-14": "latin8 l8 iso_8859-14",
    "iso8859-15": "latin-9 iso_8859-15",
    "iso8859-16": "latin10 l10 iso_8859-16",
    "cp858": "ibm00858 cp00858",
    "cp874": "windows-874",
    "cp1140": "ibm01140 cp01140",
    "koi8-r": "koi8-r cskoi8r",
    "koi8-u": "koi8-u cskoi8u",
    "mac-roman": "macintosh mac csmacintosh",
    "cp932": "shift_jis ms_kanji csshiftjis",
    "euc-jp": "euc-jp",
    "iso2022-jp": "iso-2022-jp",
    "cp949": "euc-kr cseuckr",
    "gbk": "gbk cp936 ms936 windows-936",
    "gb18030": "gb18030",
    "hz": "hz-gb-2312",
    "big5hkscs": "big5 csbig5",
}
_NAMED = {
    **{name: codec for codec, names in _CODECS.items() for name in names.split()},
    **{f"iso-8859-{part}": f"iso8859-{part}" for part in (*range(1, 11), *range(13, 17))},
    **{f"windows-{page}": f"cp{page}" for page in range(1250, 1259)},
    **{
        f"{maker}{page}": f"cp{page}"
        for maker in ("ibm", "cp")
        for page in ("037", 437, 850, 852, 855, 860, 862, 863, 865, 866)
    },
}


def codec_for(charset: str) -> str:
    codec = _NAMED.get(charset.strip().lower())
    if codec is None:
        raise FunctionError("{it} is not a known encoding. Use a name such as UTF-16LE.", 1)
    return codec
