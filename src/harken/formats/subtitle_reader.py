"""Finding and reading the subtitle files beside a recording, as transcripts."""

import html
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harken.errors import FormatError
from harken.media.subtitle_streams import SubtitleEvent, parse_subtitles
from harken.records import Speech

_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
MAX_SUBTITLE_MEGABYTES = 20  # Heuristic. A film's subtitles take under 1 MB.
# ASS overrides and breaks, HTML tags, sound cues such as "[dog barking]", and numbered speakers.
_NON_SPEECH = re.compile(r"\{\\[^{}]*\}|\\[Nnh]|</?[\w.:][^<>]*>|\[[^\[\]]*\]|\bSpeaker \d+:")
_DIRECTION_MARKS = re.compile(r"[\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")


def find_sidecars(directory: str) -> dict[str, list[str]]:
    """Return the paths of the subtitle files in `directory`, by the name of their recording.

    "talk.srt", "talk.de.srt" and "talk.mp4.srt" belong to "talk.mp4". Forced subtitles, which
    cover only some speech, and links, which may leave a served library, are ignored.
    """
    names, subtitle_entries = [], []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if not entry.name.lower().endswith(_SUFFIXES):
                names.append(entry.name)
            elif entry.is_file(follow_symlinks=False) and ".forced." not in entry.name.lower():
                subtitle_entries.append(entry)
    names_by_stem, sidecars = defaultdict(list), defaultdict(list)
    for name in names if subtitle_entries else ():
        for stem in (name, name.rpartition(".")[0]):
            names_by_stem[_normalize_name(stem)].append(name)
    for entry in sorted(subtitle_entries, key=lambda entry: entry.name):
        stem = _normalize_name(entry.name).rpartition(".")[0]
        # Only language codes and flags are removed: "talk.2.srt" is another recording's.
        while stem not in names_by_stem and (
            match := re.fullmatch(r"(.+)\.[a-z]{2,}(?:[-_]\w+)*", stem)
        ):
            stem = match[1]
        for name in names_by_stem.get(stem, ()):
            sidecars[name].append(entry.path)
    return dict(sidecars)


def read_subtitle_file(path: Path) -> list[Speech]:
    """Return the speech in a SubRip, WebVTT or ASS file, or raise `FormatError` with its name."""
    import chardet

    try:
        if path.stat().st_size > MAX_SUBTITLE_MEGABYTES * 10**6:
            raise FormatError(f"{path.name} is over the limit of {MAX_SUBTITLE_MEGABYTES} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise FormatError(f"{path.name} cannot be read: {error.strerror}.") from error
    text = content.decode(
        chardet.detect(content, max_bytes=len(content) or 1)["encoding"] or "utf-8",
        errors="replace",
    )
    text = text.replace("\0", "")  # FFmpeg would stop at it.
    events = parse_subtitles("".join(f"{line.strip()}\n" for line in text.strip().splitlines()))
    if not events and any(map(str.isalpha, text.removeprefix("WEBVTT"))):
        raise FormatError(f"{path.name} is not a SubRip, WebVTT or ASS file.")
    return convert_events(events)


def convert_events(events: Iterable[SubtitleEvent]) -> list[Speech]:
    """Return the distinct `events` that have speech, without markup and in time order."""
    segments = set()
    for start, end, markup in events:
        text = _NON_SPEECH.sub(lambda match: "" if match[0][0] in "{<" else " ", markup)
        text = " ".join(_DIRECTION_MARKS.sub("", html.unescape(text)).split())
        if any(map(str.isalnum, text)):
            segments.add((start, max(start, end), text))
    return [Speech(*values) for values in sorted(segments)]


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
