"""AVSD's dialogue files, and its challenge result files, which have the same layout."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harken.errors import FormatError
from harken.files import write_atomically
from harken.formats.text import normalize_id, parse_rows, read_text, require_objects, require_text

UNDISCLOSED = "__UNDISCLOSED__"


@dataclass(frozen=True)
class AvsdTurn:
    """A question and its answer. Result files can omit the question."""

    question: str | None
    answer: str


@dataclass(frozen=True)
class AvsdDialogue:
    """The turns about one video, which is given by its id or path."""

    video: str
    turns: tuple[AvsdTurn, ...]
    caption: str = ""
    summary: str = ""


def read_dialogues(path: Path) -> list[AvsdDialogue]:
    """Return the dialogues of an AVSD file, or of rows of `media`, `question` and `answer`.

    Raises `FormatError` if the file is malformed or empty, or if a turn has no question.
    """
    document, rows = parse_rows(read_text(path), path)
    if "dialogs" in document:
        dialogues = parse_dialogues(document, str(path))
    else:
        dialogues = [_parse_row(row, location) for location, row in rows]
    if not dialogues:
        raise FormatError(f"{path} holds no dialogues.")
    for dialogue in dialogues:
        if not all(turn.question and turn.question.strip() for turn in dialogue.turns):
            raise FormatError(f"{path}: a turn about {dialogue.video} has no question.")
    return dialogues


def parse_dialogues(document: dict[str, Any], source: str) -> list[AvsdDialogue]:
    """Return the dialogues under the "dialogs" key of `document`, or raise `FormatError`."""
    dialogues = []
    for number, row in enumerate(require_objects(document["dialogs"], f'{source}: "dialogs"'), 1):
        location = f"{source}: dialogue {number}"
        turn_rows = require_objects(row.get("dialog"), location)
        if not (turns := tuple(_parse_turn(turn_row, location) for turn_row in turn_rows)):
            raise FormatError(f"{location} has no turns.")
        texts = (require_text(row.get(key) or "", location) for key in ("caption", "summary"))
        dialogues.append(AvsdDialogue(normalize_id(row.get("image_id"), location), turns, *texts))
    return dialogues


def _parse_turn(row: dict[str, Any], location: str) -> AvsdTurn:
    question = row.get("question") and require_text(row["question"], location)
    return AvsdTurn(question, require_text(row.get("answer"), location))


def _parse_row(row: dict[str, Any], location: str) -> AvsdDialogue:
    if missing_keys := [key for key in ("media", "question") if key not in row]:
        raise FormatError(
            f'{location} has no "{missing_keys[0]}". Give rows of media, question and answer, '
            'or AVSD\'s "dialogs".'
        )
    question, answer = (require_text(row.get(key, ""), location) for key in ("question", "answer"))
    return AvsdDialogue(normalize_id(row["media"], location), (AvsdTurn(question, answer),))


def expand_turns(dialogues: Sequence[AvsdDialogue]) -> list[AvsdDialogue]:
    """Return, for each turn of each dialogue, the prefix of the dialogue that ends with it."""
    return [
        replace(dialogue, turns=dialogue.turns[: index + 1])
        for dialogue in dialogues
        for index in range(len(dialogue.turns))
    ]


def write_dialogues(
    path: Path, dialogues: Sequence[AvsdDialogue], metadata: Mapping[str, Any]
) -> None:
    """Write a result file. `metadata` adds top-level keys, which the challenge's scripts ignore."""
    rows = [
        {
            "image_id": dialogue.video,
            "dialog": [{"question": t.question, "answer": t.answer} for t in dialogue.turns],
        }
        for dialogue in dialogues
    ]
    text = json.dumps({**metadata, "dialogs": rows}, indent=1) + "\n"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")
