"""Loading hypotheses and references from a file, a mapping or a list, and pairing them by id."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from harken.errors import FormatError, UsageError
from harken.formats.captions import CaptionEntry, parse_caption, read_captions
from harken.formats.columns import Role
from harken.formats.tables import unescape_cell
from harken.formats.text import normalize_id, require_text

_Texts = str | Sequence[str | Mapping[str, Any]]
CaptionSource = str | PathLike[str] | Mapping[Any, _Texts] | Sequence[_Texts]
EntryPairs = list[tuple[CaptionEntry, CaptionEntry]]
# From ((name, is_exact), question) to the index of a reference, or None if several match.
_ReferenceIndex = dict[tuple[tuple[str, bool], str], int | None]

_DIRECTORY_OR_EXTENSION = re.compile(
    r"(?i)^.*[/\\]|\.(?:wav|flac|mp3|ogg|opus|m4a|aac|mp4|mkv|webm|mov|avi|jpe?g|png)$"
)


class LoadedSource(NamedTuple):
    """The entries of a source, and its name for error messages."""

    name: str
    entries: list[CaptionEntry]
    is_positional: bool


def load_source(
    source: CaptionSource, role: Role, *, all_turns: bool, columns: Sequence[str] = ()
) -> LoadedSource:
    """Return the entries. Raise UsageError for a wrong type and FormatError for wrong content."""
    if isinstance(source, str | PathLike):
        entries = read_captions(Path(source), role, all_turns=all_turns, columns=columns)
        name, is_positional = str(source), False
    elif columns:
        raise UsageError(f"`{role}` is not a file, so it has no column {columns[0]!r}.")
    elif isinstance(source, Iterable):
        items = source.items() if isinstance(source, Mapping) else enumerate(source)
        name, is_positional = f"`{role}`", not isinstance(source, Mapping)
        entries = [_make_entry(key, texts, f"{name}[{key!r}]") for key, texts in items]
    else:
        raise UsageError(f"`{role}` should be a path, a list or a mapping by id.")
    if not entries:
        raise FormatError(f"{name} holds no {role}.")
    for entry in entries:
        if not entry.texts:
            raise FormatError(f"{name} has no text for {entry.id}.")
        if role == "hypotheses" and len(entry.texts) > 1:
            raise FormatError(
                f"{name} has {len(entry.texts)} texts for {entry.id}, but a hypothesis is one "
                "text. Are these the references?"
            )
    return LoadedSource(name, entries, is_positional)


def _make_entry(key: Any, value: Any, location: str) -> CaptionEntry:
    entry_id = normalize_id(key, location)
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return CaptionEntry(entry_id, tuple(parse_caption(member, location) for member in value))
    return CaptionEntry(entry_id, (require_text(value, location),))


def pair_entries(hypotheses: LoadedSource, references: LoadedSource, *, subset: bool) -> EntryPairs:
    """Return (hypothesis, reference) pairs in reference order.

    `subset` allows unpaired references, and skips hypotheses whose names were cut at a dot.
    Raise FormatError if the ids or questions differ, and UsageError if lists cannot be paired.
    """
    if hypotheses.is_positional != references.is_positional:
        raise UsageError("A list has no ids to pair by. Pass two lists, or mappings and files.")
    if hypotheses.is_positional and len(hypotheses.entries) != len(references.entries):
        raise UsageError(
            f"There are {len(hypotheses.entries)} hypotheses and {len(references.entries)} lists "
            "of references. Give one list for each hypothesis."
        )
    index, entries = _index_references(references.entries), _disambiguate_ids(references.entries)
    _check_unique_ids(references.name, (entry.id for entry in entries))
    positions = (_find_reference(entry, index) for entry in hypotheses.entries)
    target_ids = [None if position is None else entries[position].id for position in positions]
    _check_unique_ids(hypotheses.name, filter(None, target_ids))
    by_id = dict(zip(target_ids, hypotheses.entries, strict=True))
    targets = zip(_disambiguate_ids(hypotheses.entries), target_ids, strict=True)
    problems, advice = [], "Add them, or pass --subset to score only the ids that are present."
    extra_ids = [entry.id for entry, target_id in targets if not target_id]
    unpaired_ids = [entry.id for entry in entries if entry.id not in by_id]
    # DCASE 2021's baseline wrote "a.wav" for both "a.1.wav" and "a.2.wav".
    prefixes = {_get_stem(entry_id).partition(".")[0].strip() for entry_id in unpaired_ids}
    is_truncated = any(target_ids) and all(_get_stem(name) in prefixes for name in extra_ids)
    if extra_ids and is_truncated and subset:
        logging.getLogger("harken").warning(
            f"Leaving out {_format_ids(extra_ids)} of {hypotheses.name}: each is a name in "
            f"{references.name} cut at its first dot, which does not identify the item."
        )
    elif extra_ids:
        problems.append(f"has {_format_ids(extra_ids)} that {references.name} lacks")
        advice = "Are both for the same test set and split?"
        if is_truncated:
            advice = "The former are cut at a dot. Restore them, or pass --subset to skip them."
    if not subset and unpaired_ids:
        problems.append(f"lacks {_format_ids(unpaired_ids)} of {references.name}")
    if problems:
        raise FormatError(f"{hypotheses.name} {', and '.join(problems)}. {advice}")
    pairs = [(by_id[entry.id], entry) for entry in entries if entry.id in by_id]
    if mismatched_ids := [r.id for h, r in pairs if _is_different_question(h.question, r.question)]:
        raise FormatError(
            f"{hypotheses.name} answers other questions than {references.name} for "
            f"{_format_ids(mismatched_ids)}. Are both for the same test set and turns?"
        )
    return pairs


def pair_systems(
    systems: Sequence[LoadedSource], references: LoadedSource, *, subset: bool
) -> list[EntryPairs]:
    """Return each system's pairs for the items that all have. Raise as `pair_entries` does."""
    all_pairs = [pair_entries(system, references, subset=subset) for system in systems]
    id_sets = [{reference.id for _, reference in pairs} for pairs in all_pairs]
    if not (shared_ids := set.intersection(*id_sets)):
        raise FormatError("The systems have no item in common. Score them separately.")
    if len(shared_ids) < (max_count := max(map(len, id_sets))):
        logging.getLogger("harken").warning(
            f"Scoring the {len(shared_ids)} items that every system has, of up to {max_count}."
        )
    return [[pair for pair in pairs if pair[1].id in shared_ids] for pairs in all_pairs]


def pair_baseline(
    baseline: LoadedSource, references: LoadedSource, pairs: EntryPairs
) -> EntryPairs:
    """Return `pairs` with the hypotheses of `baseline`, or raise FormatError if it lacks any."""
    by_id = {r.id: h for h, r in pair_entries(baseline, references, subset=True)}
    if ids := [reference.id for _, reference in pairs if reference.id not in by_id]:
        raise FormatError(f"{baseline.name} lacks {_format_ids(ids)} that the first system has.")
    return [(by_id[reference.id], reference) for _, reference in pairs]


def _disambiguate_ids(entries: list[CaptionEntry]) -> list[CaptionEntry]:
    """Append the question to each id that several entries have."""
    counts = Counter(entry.id for entry in entries)
    return [
        replace(e, id=f"{e.id}: {e.question}") if counts[e.id] > 1 and e.question else e
        for e in entries
    ]


def _index_references(references: list[CaptionEntry]) -> _ReferenceIndex:
    index: _ReferenceIndex = {}
    for position, entry in enumerate(references):
        names = _list_spellings(entry.id) + [(_get_stem(alias), False) for alias in entry.aliases]
        for key in product(names, {"", _normalize_question(entry.question)}):
            index[key] = position if index.get(key, position) == position else None
    return index


def _find_reference(hypothesis: CaptionEntry, index: _ReferenceIndex) -> int | None:
    """Try exact names before file stems. The question selects among duplicate names."""
    names = _list_spellings(hypothesis.id)
    if hypothesis.media:
        # The references may have no ids, and a row's id must not be mistaken for a file stem.
        names[2:2] = _list_spellings(hypothesis.media)
    positions = map(index.get, product(names, ["", _normalize_question(hypothesis.question)]))
    return next((position for position in positions if position is not None), None)


def _list_spellings(name: str) -> list[tuple[str, bool]]:
    """Return two exact spellings of `name`, then two file stems, each flagged as exact or not."""
    decoded = unicodedata.normalize("NFC", unescape_cell(name).strip())
    # Decoded first, because `_get_stem` treats the backslash of an escape as a path separator.
    return [(name, True), (decoded, True), (_get_stem(decoded), False), (_get_stem(name), False)]


def _get_stem(path: str) -> str:
    return _DIRECTORY_OR_EXTENSION.sub("", path).strip()


def _normalize_question(question: str | None) -> str:
    """Keep only word characters, because systems change a question's case and spacing."""
    return re.sub(r"\W", "", (question or "").lower())


def _is_different_question(first: str | None, second: str | None) -> bool:
    is_comparable = bool(first and second) and first != second
    return is_comparable and _normalize_question(first) != _normalize_question(second)


def _check_unique_ids(source_name: str, ids: Iterable[str]) -> None:
    if duplicate_ids := [entry_id for entry_id, count in Counter(ids).items() if count > 1]:
        raise FormatError(f"{source_name} repeats {_format_ids(duplicate_ids)}. Give each once.")


def _format_ids(ids: list[str]) -> str:
    preview = ", ".join(map(repr, ids[:3])) + (", ..." if len(ids) > 3 else "")
    return f"{len(ids)} id{'s' * (len(ids) > 1)} ({preview})"
