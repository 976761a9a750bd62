"""One script throughout a transcript, for languages that Whisper writes in two."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from operator import eq

from harken.records import Speech

_CHINESE_CODES = ("zh", "yue")
_SERBIAN_LETTERS = dict(
    zip(
        "абвгдђежзијклмнопрстћуфхцчшљњџ",
        [*"abvgdđežzijklmnoprstćufhcčš", "lj", "nj", "dž"],
        strict=True,
    )
)
_SERBIAN_TO_LATIN = str.maketrans(
    _SERBIAN_LETTERS | {key.upper(): value.title() for key, value in _SERBIAN_LETTERS.items()}
)


def unify_scripts(segments: Sequence[Speech]) -> list[Speech]:
    """Return `segments` with Chinese in its more frequent script, and mixed Serbian in Latin."""
    converters: dict[str | None, Callable[[str], str]] = {}
    if chinese := "".join(item.text for item in segments if item.language in _CHINESE_CODES):
        candidates = map(_load_chinese_converter, ("t2s", "s2t"))
        convert = max(
            candidates, key=lambda convert: sum(map(eq, chinese, convert(chinese), strict=False))
        )
        converters |= dict.fromkeys(_CHINESE_CODES, convert)
    serbian = [item.text for item in segments if item.language == "sr"]
    if any(text == _romanize_serbian(text) and any(map(str.isalpha, text)) for text in serbian):
        converters["sr"] = _romanize_serbian
    return [
        _convert_segment(item, converters[item.language]) if item.language in converters else item
        for item in segments
    ]


@cache
def _load_chinese_converter(configuration: str) -> Callable[[str], str]:
    from opencc import OpenCC

    return OpenCC(configuration).convert


def _romanize_serbian(text: str) -> str:
    return text.translate(_SERBIAN_TO_LATIN)


def _convert_segment(segment: Speech, convert: Callable[[str], str]) -> Speech:
    """Convert the whole text, since a Chinese character's form can depend on its neighbours."""
    text, words, position = convert(segment.text), [], 0
    for word in segment.words:
        start = segment.text.index(word.text, position)
        position = start + len(word.text)
        is_aligned = len(text) == len(segment.text)
        words.append(replace(word, text=text[start:position] if is_aligned else convert(word.text)))
    return replace(segment, text=text, words=words)
