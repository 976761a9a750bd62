"""Formatting and parsing timestamps in a media player's notation."""

import math
import re

from harken.errors import UsageError

_NUMBER = r"\d+(?:[.,]\d+)?"
_COLON_NOTATION = rf"(\d+:([0-5]?\d:)?(?=[0-5]?\d(?!\d)))?{_NUMBER}"
_UNIT_NOTATION = rf"(?:({_NUMBER}) ?h ?)?(?:({_NUMBER}) ?m(?:in)? ?)?(?:({_NUMBER}) ?s(?:ec)?)?"


def format_timestamp(seconds: float) -> str:
    """Return `seconds`, rounded, as "M:SS" or "H:MM:SS"."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def parse_timestamp(time: float | str) -> float:
    """Return the seconds in a number, "12:30", "1:02:03.5" or "1h2m3s", or raise `UsageError`."""
    text = str(time).strip().lower()
    if re.fullmatch(_COLON_NOTATION, text):
        parts = [float(part.replace(",", ".")) for part in text.split(":")]
        seconds = sum(part * 60**exponent for exponent, part in enumerate(reversed(parts)))
    elif text and (match := re.fullmatch(_UNIT_NOTATION, text)):
        parts = [float((part or "0").replace(",", ".")) for part in match.groups()]
        seconds = 3600 * parts[0] + 60 * parts[1] + parts[2]
    else:
        seconds = time if isinstance(time, float) else math.nan
    if not 0 <= seconds < math.inf:
        raise UsageError(f"{time!r} is not a time. Write it as 90, 1:30, 1:02:03.5 or 1m30s.")
    return seconds
