"""Turning the generators' answers into the parts of one answer, and those into its record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from harken.analysis.recording import Recording
from harken.assistant.planner import Turn
from harken.assistant.verification import split_sentences
from harken.generators.answer import GeneratedAnswer
from harken.generators.query import Modality, QueryPlan, QuestionType
from harken.records import Answer


def compose_answer(
    plan: QueryPlan, candidates: Iterable[GeneratedAnswer], history: Sequence[Turn]
) -> Iterator[GeneratedAnswer]:
    """Yield the parts of the answer, consuming no more of the lazy `candidates` than it needs."""
    if plan.question_type == QuestionType.DESCRIPTION:
        yield from _compose_description(candidates)
    elif plan.question_type == QuestionType.MORE:
        yield from _compose_additions(plan, candidates, " ".join(turn.answer for turn in history))
    else:
        yield from _select_answer(plan, candidates)


def merge_parts(parts: Sequence[GeneratedAnswer]) -> GeneratedAnswer:
    """Return `parts` as one answer, with their distinct evidence in time order."""
    return GeneratedAnswer(
        " ".join(part.text for part in parts if part.text),
        any(part.cannot_tell for part in parts),
        tuple(sorted(dict.fromkeys(s for p in parts for s in p.sounds), key=lambda s: s.start)),
        tuple(sorted(dict.fromkeys(s for p in parts for s in p.speech), key=lambda s: s.start)),
        tuple(sorted({round(time, 2) for part in parts for time in part.frames})),
        tuple(dict.fromkeys(line for part in parts for line in part.ocr_text)),
        is_negative=any(part.is_negative for part in parts),
    )


def build_record(
    question: str, plan: QueryPlan, answer: GeneratedAnswer, recording: Recording
) -> Answer:
    """Return the public record of `answer`, and log the recording's warnings."""
    return Answer(
        media=recording.name,
        question=question,
        answer=answer.text,
        cannot_tell=answer.cannot_tell,
        audio_score=plan.audio_score,
        sounds=list(answer.sounds),
        speech=list(answer.speech),
        frames=list(answer.frames),
        ocr_text=list(answer.ocr_text),
        warnings=recording.analysis.report_warnings(),
    )


def _select_answer(plan: QueryPlan, candidates: Iterable[GeneratedAnswer]) -> list[GeneratedAnswer]:
    """Return the first conclusive answer, or else the first modality's, with its supplements."""
    inconclusive: list[GeneratedAnswer] = []
    for candidate in candidates:
        if not (candidate.cannot_tell or candidate.is_provisional):
            if (
                Modality.SOUND in plan.modalities[:1]
                and inconclusive
                and inconclusive[0].is_negative
            ):
                return _add_sound_denial(candidate, inconclusive[0])
            return [candidate]
        inconclusive.append(candidate)
    first, *rest = inconclusive
    if not first.cannot_tell:
        return [first]
    # Evidence can overrule an abstention. The mere lack of a mention cannot.
    overruling = [item for item in rest if item.is_provisional and (item.sounds or item.speech)]
    return overruling[:1] or [first, *(item for item in rest if item.is_supplement)]


def _add_sound_denial(answer: GeneratedAnswer, denial: GeneratedAnswer) -> list[GeneratedAnswer]:
    """Return another modality's `answer` with a sound's `denial`, unless the source is in view."""
    if answer.speech:  # Words about a sound do not make it audible.
        return [
            answer,
            GeneratedAnswer(f"In the recording itself, {denial.text.removeprefix('No, ')}"),
        ]
    if answer.is_negative and answer.frames:
        return [denial, replace(answer, text="The picture doesn't show it either.")]
    return [answer]


def _compose_description(candidates: Iterable[GeneratedAnswer]) -> Iterator[GeneratedAnswer]:
    """Yield each modality's description, or the first abstention if none has one."""
    abstentions, has_described = [], False
    for candidate in candidates:
        if candidate.cannot_tell:
            abstentions.append(candidate)
        elif candidate.text:
            has_described = True
            yield replace(candidate, is_negative=False)
    if not has_described:
        yield from abstentions[:1]


def _compose_additions(
    plan: QueryPlan, candidates: Iterable[GeneratedAnswer], earlier_text: str
) -> Iterator[GeneratedAnswer]:
    """Yield the sentences that are not in `earlier_text`, or else say that there are none."""
    opening = "There is more. " if earlier_text else ""
    has_added = False
    for candidate in candidates:
        sentences = [item for item in split_sentences(candidate.text) if item not in earlier_text]
        if sentences and not candidate.cannot_tell:
            yield replace(candidate, text=opening + " ".join(sentences))
            opening, has_added = "", True
    if not has_added:
        verb = "hear" if plan.modalities == (Modality.SOUND,) else "find"
        yield GeneratedAnswer(f"That is all that I can {verb}.", is_negative=True)
