"""Answers about how many people speak, from the speakers of the transcript's segments."""

from collections.abc import Sequence

from harken.formats.timestamps import format_timestamp
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.query import QueryPlan
from harken.generators.structured.comparison import compare_values, format_verdict
from harken.generators.structured.phrases import CANNOT_TELL, join_phrases
from harken.records import Speech

_MAX_LISTED_SPEAKERS = 6  # Heuristic: keeps the answer to about one line.


def generate_speaker_count_answer(plan: QueryPlan, speech: Sequence[Speech]) -> GeneratedAnswer:
    """Return the number of speakers in `speech`, with each one's first segment as evidence.

    A yes/no question with a quantity also gets a verdict. Abstains if no segment has a speaker.
    """
    first_segments: dict[int, Speech] = {}
    for segment in speech:
        if segment.speaker is not None:
            first_segments.setdefault(segment.speaker, segment)
    if not (count := len(first_segments)):
        reason = "I couldn't tell the voices apart" if speech else "I can't make out any speech"
        return GeneratedAnswer(f"{CANNOT_TELL}: {reason}.", cannot_tell=True)
    text = "I hear one speaker" if count == 1 else f"I can tell {count} speakers apart"
    if 1 < count <= _MAX_LISTED_SPEAKERS:
        text += ": " + join_phrases(
            [
                f"speaker {speaker} from {format_timestamp(segment.start)}"
                for speaker, segment in first_segments.items()
            ]
        )
    if plan.form == AnswerForm.YES_NO and plan.quantity is not None:
        is_true = compare_values(count, plan.relation, plan.quantity, is_duration=False)
        text = format_verdict(is_true) + text
    return GeneratedAnswer(f"{text}.", speech=tuple(first_segments.values()))
