"""Timestamps in RFC 3339, to the nanosecond."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from shadowplan.language.functions.declare import TEXT, FunctionError, function
from shadowplan.language.functions.host import Host
from shadowplan.values.language_value import Val, count, string
from shadowplan.values.types import NUMBER

_SECOND = 10**9
# The calendar repeats every 400 years, which reaches the years that `datetime` lacks.
_CYCLE = 146_097 * 86_400
_EPOCH = datetime(2000, 1, 1)

_TIMESTAMP = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.(\d+))?(Z|[-+](?:[01]\d|2[0-3]):[0-5]\d)",
    re.ASCII,
)
_LENIENT = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(Z|[-+]\d\d:\d\d)", re.ASCII
)
_UNITS = {"ns": 1, "ms": 10**6, "s": _SECOND, "m": 60 * _SECOND, "h": 3600 * _SECOND}
_UNITS |= dict.fromkeys(["us", "\u00b5s", "\u03bcs"], 1000)
_PART = re.compile(rf"([0-9]{{1,40}}(?:\.[0-9]{{0,40}})?|\.[0-9]{{1,40}})({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_PART.pattern})++)")
_TOKEN = re.compile(r"''|'((?:[^']|'')*+)'|([A-Za-z])\2*+|[^A-Za-z']+|'")

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class Timestamp:
    nanoseconds: int
    # In minutes east of UTC.
    offset: int

    @staticmethod
    def of(fields: Sequence[int], zone: str, fraction: str = "") -> "Timestamp | None":
        """Make a timestamp of its written parts, or return None if they name no real time."""
        year, month, day, hour, minute, second = fields
        hours, minutes = (0, 0) if zone == "Z" else (int(zone[1:3]), int(zone[4:]))
        try:
            local = datetime(2000 + year % 400, month, day, hour, minute, second)
        except ValueError:
            return None
        offset = (hours * 60 + minutes) * (-1 if zone[0] == "-" else 1)
        seconds = (local - _EPOCH) // timedelta(seconds=1) + year // 400 * _CYCLE - offset * 60
        moment = Timestamp(seconds * _SECOND + int(fraction[:9].ljust(9, "0")), offset)
        return moment if hours <= 24 and minutes <= 60 else None

    def verbs(self) -> dict[str, str]:
        """Return what each verb of `formatdate`, such as "YYYY", gives for this time."""
        cycles, seconds = divmod(self.nanoseconds // _SECOND + self.offset * 60, _CYCLE)
        local = _EPOCH + timedelta(seconds=seconds)
        year = local.year - 2000 + 400 * cycles
        month, day = _MONTHS[local.month - 1], _DAYS[local.weekday()]
        hours, minutes = divmod(abs(self.offset), 60)
        zone = f"{'-' if self.offset < 0 else '+'}{hours:02}:{minutes:02}"
        counted = {"M": local.month, "D": local.day, "h": local.hour, "H": local.hour % 12 or 12}
        counted |= {"m": local.minute, "s": local.second}
        return {
            **{letter: f"{amount}" for letter, amount in counted.items()},
            **{letter * 2: f"{amount:02}" for letter, amount in counted.items()},
            "YYYY": f"{year:0{4 + (year < 0)}}",
            "YY": f"{year % 100:02}",
            "MMMM": month,
            "MMM": month[:3],
            "EEEE": day,
            "EEE": day[:3],
            "AA": "AM" if local.hour < 12 else "PM",
            "aa": "am" if local.hour < 12 else "pm",
            "Z": zone if self.offset else "Z",
            "ZZZ": zone.replace(":", "") if self.offset else "UTC",
            "ZZZZ": zone.replace(":", ""),
            "ZZZZZ": zone,
        }

    def __str__(self) -> str:
        return "{YYYY}-{MM}-{DD}T{hh}:{mm}:{ss}{Z}".format_map(self.verbs())


def _moment(written: str, argument: int, form: re.Pattern[str] = _TIMESTAMP) -> Timestamp:
    found = form.fullmatch(written)
    moment = found and Timestamp.of(list(map(int, found.groups()[:6])), found[8], found[7] or "")
    if not moment:
        raise FunctionError("{it} is not a timestamp such as 2030-01-31T12:00:00Z.", argument)
    return moment


@function("formatdate", TEXT, TEXT, hosted=True)
def formatdate(host: Host, template: str, timestamp: str) -> str:
    host.spend(len(template))
    verbs = _moment(timestamp, 1).verbs() | {"''": "'"}

    def written(token: re.Match[str]) -> str:
        if token[0] == "'" or (token[2] and token[0] not in verbs):
            fault = f"The format is not valid at offset {token.start()}."
            raise FunctionError(f"{fault} Put letters that are no verb in single quotes.", 0)
        return verbs.get(token[0], token[0]) if token[1] is None else token[1].replace("''", "'")

    return _TOKEN.sub(written, template)


@function("timeadd", TEXT, TEXT, nullable=True, hosted=True)
def timeadd(host: Host, timestamp: str, duration: str) -> str:
    host.spend(len(duration))
    moment = _moment(timestamp, 0)
    if not _DURATION.fullmatch(duration):
        raise FunctionError("{it} is not a duration such as 1h30m. The longest unit is h.", 1)
    size = sum(int(Fraction(amount) * _UNITS[unit]) for amount, unit in _PART.findall(duration))
    if size >> 63:
        raise FunctionError("A duration must be under 292 years.", 1)
    return str(
        Timestamp(moment.nanoseconds + (-size if duration[0] == "-" else size), moment.offset)
    )


@function("timecmp", TEXT, TEXT, returns=NUMBER)
def timecmp(first: str, second: str) -> Val:
    gap = _moment(first, 0, _LENIENT).nanoseconds - _moment(second, 1, _LENIENT).nanoseconds
    return count((gap > 0) - (gap < 0))


@function("timestamp", hosted=True)
def timestamp(host: Host) -> Val:
    return host.impure("timestamp", (), lambda: string(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"))


@function("plantimestamp", hosted=True)
def plantimestamp(host: Host) -> Val:
    return host.plan_timestamp()
