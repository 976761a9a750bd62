"""Separation of training data from validation and test data."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from harken.errors import FormatError
from harken.files import compute_digest
from harken.formats.dialogues import UNDISCLOSED, AvsdDialogue, expand_turns, read_dialogues
from harken.formats.tables import read_csv_rows
from harken.settings import Settings
from harken.training.recipe import OptionalPath


class DialogueData(Settings):
    """The dialogue files in a recipe's `[data]` table."""

    train: Path
    valid: OptionalPath = None
    valid_share: float = Field(default=0.05, gt=0, lt=1)


def split_turns(data: DialogueData) -> tuple[list[AvsdDialogue], list[AvsdDialogue]]:
    """Return the training and validation turns, split by video, or raise FormatError."""
    turns = read_answered_turns(data.train)
    if data.valid:
        return turns, read_answered_turns(data.valid)
    videos = sorted({turn.video for turn in turns}, key=compute_digest)
    if len(videos) < 2:
        raise FormatError(f"{data.train} is about one video. Add others, or set data.valid.")
    held_out = set(videos[: max(1, int(data.valid_share * len(videos)))])
    train_turns = [turn for turn in turns if turn.video not in held_out]
    return train_turns, [turn for turn in turns if turn.video in held_out]


def read_answered_turns(path: Path) -> list[AvsdDialogue]:
    """Return one dialogue per turn. Raise FormatError if an answer is empty or undisclosed."""
    turns = expand_turns(read_dialogues(path))
    for turn in turns:
        if turn.turns[-1].answer.strip() == UNDISCLOSED:
            raise FormatError(
                f"{path} hides its answers, as a test set does, so it can be neither trained on "
                "nor scored against. Answer it with `harken generate`."
            )
        if not turn.turns[-1].answer.strip():
            raise FormatError(f"{path}: a question about {turn.video} has no answer.")
    return turns


def read_test_video_ids(root: Path, tables: Sequence[str]) -> set[str]:
    """Return the values of the tables' `source_id` columns, without their `@time` suffixes."""
    rows = (row for table in tables for row in read_csv_rows(root / table, ("source_id",)))
    return {row["source_id"].partition("@")[0] for row in rows}
