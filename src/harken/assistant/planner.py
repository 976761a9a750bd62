"""Planning a question: the gate's output, resolved against the recording and the conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harken.analysis.recording import Recording
from harken.analysis.sound.enrollment.store import list_sounds
from harken.analysis.spans import FULL_SPAN, Span
from harken.assistant.enrolled_names import mask_names, unmask_subjects
from harken.assistant.focus import is_long
from harken.assistant.input_validation import MAX_TURN_BYTES, normalize_question, truncate_question
from harken.assistant.models import Models
from harken.assistant.time_parsing import parse_quantity, parse_time_span
from harken.assistant.verification import find_quotations
from harken.errors import UsageError
from harken.formats.timestamps import format_timestamp
from harken.gate import DECISION_THRESHOLD
from harken.gate.outputs import GateOutput, Tag
from harken.generators.answer import AnswerForm
from harken.generators.query import Modality, QueryPlan, QuestionType, Relation
from harken.generators.structured.metadata import METADATA_TYPES, PICTURE_TYPES, PROPERTY_TYPES
from harken.library.matching import extract_stems

MIN_MODALITY_WEIGHT = 0.25  # Below the lowest training target of a modality to try, 0.35.
_MAX_GATE_INPUT_BYTES = 360  # About the 96 tokens that the gate reads.
_MAX_TIME_ROUNDING_SECONDS = 0.5  # A player shows the duration rounded.
# The remaining thresholds are heuristic.
_MIN_LOCATING_SPEECH_WEIGHT = 0.15  # Lets speech locate the frames of a long recording.
_POINT_MARGIN_SECONDS = 4.0  # On each side of a point in time.
_MIN_FOREIGN_PROBABILITY = 0.7
_MIN_QUOTED_TOPIC_SIMILARITY = 0.5
_MIN_METADATA_PROBABILITY = 0.8  # Chosen on benchmarks/data/dev_reader_questions.tsv.
_PICTURE_MODALITIES = (Modality.VISUAL, Modality.OCR)
_DESCRIPTION_ORDER = (*_PICTURE_MODALITIES, Modality.SOUND, Modality.SPEECH)
_MODALITIES_BY_TYPE = {
    **dict.fromkeys(METADATA_TYPES, ()),
    QuestionType.LANGUAGE: (Modality.SPEECH,),
    QuestionType.SPEAKER_COUNT: (Modality.SPEECH,),
    QuestionType.HAS_TEXT: (Modality.OCR,),
}
_EVENT_TYPES = {
    QuestionType.ONSET,
    QuestionType.OFFSET,
    QuestionType.DURATION,
    QuestionType.THROUGHOUT,
    QuestionType.COUNT,
}
# The gate takes "How many carrots?" and "Is the fan loud?" for these. Speech may answer them.
_SPEECH_FALLBACK_TYPES = {
    *_EVENT_TYPES,
    QuestionType.CONTENT,
    QuestionType.SOURCE,
    QuestionType.ORDER,
    QuestionType.PROPERTY,
}


@dataclass(frozen=True)
class Turn:
    """An earlier question and the text of its answer."""

    plan: QueryPlan
    answer: str

    def truncate_answer(self) -> str:
        """Return as much of the answer as fits a prompt."""
        return self.answer.encode()[:MAX_TURN_BYTES].decode(errors="ignore")


def plan_query(
    question: str, recording: Recording, history: Sequence[Turn], models: Models
) -> QueryPlan:
    """Return the plan. Raise `UsageError` for another language, or a time outside `recording`."""
    if models.is_hear_checkpoint:  # It weights its own inputs.
        scorer = models.hear_answerer.scorer
        return QueryPlan(question, audio_score=scorer.compute_audio_scores([question])[0])
    question = normalize_question(question)
    gate_input, enrolled_names = mask_names(question, [sound.name for sound in list_sounds()])
    output = models.classify_question(truncate_question(gate_input, _MAX_GATE_INPUT_BYTES))
    if output.question_type == QuestionType.FOREIGN:
        if output.type_probability >= _MIN_FOREIGN_PROBABILITY:
            raise UsageError(
                "The question does not seem to be in English, the only language that Harken reads. "
                "Ask in an English sentence. The recording may be in any language."
            )
        output = replace(output, question_type=QuestionType.CONTENT)
    plan = QueryPlan(
        question,
        output.question_type,
        AnswerForm.SUMMARY if output.question_type == QuestionType.DESCRIPTION else output.form,
        _order_modalities(output, recording),
        output.audio_score,
        unmask_subjects(output.get_phrases(Tag.SOUND), enrolled_names),
        output.relation,
        parse_quantity(output.question, output.get_spans(Tag.QUANTITY)),
        _resolve_span(output, recording),
    )
    is_follow_up = output.follow_up >= DECISION_THRESHOLD
    plan = _resolve_references(plan, history[-1].plan if history else None, is_follow_up)
    if _may_ask_for_content(plan, output, recording, models):
        plan = replace(
            plan,
            question_type=QuestionType.CONTENT,
            modalities=(Modality.SPEECH,),
            metadata_type=plan.question_type,
        )
    if plan.modalities[:1] == (Modality.VISUAL,) and _has_quoted_topic(plan, history, models):
        plan = replace(plan, modalities=(Modality.SPEECH, Modality.VISUAL))
    return replace(plan, modalities=_select_modalities(plan, recording, models))


def _rank_modalities(output: GateOutput) -> tuple[Modality, ...]:
    first, *rest = sorted(Modality, key=lambda modality: -output.weights[modality])
    return first, *(
        modality for modality in rest if output.weights[modality] >= MIN_MODALITY_WEIGHT
    )


def _order_modalities(output: GateOutput, recording: Recording) -> tuple[Modality, ...]:
    """Return the modalities by weight, except where speech should precede the picture."""
    ranked = _rank_modalities(output)
    if ranked[0] != Modality.VISUAL or output.question_type != QuestionType.CONTENT:
        return ranked
    # The reader abstains unless the words answer, while the vision model answers almost anything.
    if Modality.SPEECH in ranked and output.form in (AnswerForm.OPEN, AnswerForm.COUNT):
        return Modality.SPEECH, *(modality for modality in ranked if modality != Modality.SPEECH)
    if output.weights[Modality.SPEECH] >= _MIN_LOCATING_SPEECH_WEIGHT and is_long(recording):
        return *ranked, Modality.SPEECH
    return ranked


def _resolve_span(output: GateOutput, recording: Recording) -> Span:
    """Return the span that the question names. Raise `UsageError` if it is outside `recording`."""
    extent = recording.extent
    if not (span := parse_time_span(output.question, output.get_spans(Tag.TIME), extent)):
        return FULL_SPAN
    if span.start == span.end:
        if extent.widen(_MAX_TIME_ROUNDING_SECONDS).intersect(span) == span:
            return span.widen(_POINT_MARGIN_SECONDS)
    elif (overlap := span.intersect(extent)).start < overlap.end:
        return span
    # "Does the train leave at 9:15?" names a time of day.
    is_about_words = _rank_modalities(output)[0] == Modality.SPEECH
    is_fact = output.question_type == QuestionType.CONTENT and output.form != AnswerForm.QUOTATION
    if is_about_words and is_fact and output.form != AnswerForm.SUMMARY:
        return FULL_SPAN
    start, end = map(format_timestamp, extent)
    sentences = [
        f"The time in the question is outside {start} to {end}.",
        *recording.analysis.get_omissions(),
        "Name one within it, as 1:30 or as 90 seconds.",
    ]
    raise UsageError(" ".join(sentences))


def _resolve_references(
    plan: QueryPlan, previous: QueryPlan | None, is_follow_up: bool
) -> QueryPlan:
    """Return `plan` with what it leaves implicit taken from the `previous` one."""
    question_type = plan.question_type
    if question_type in METADATA_TYPES:
        return plan
    if question_type == QuestionType.MORE:
        is_about_sound = previous and previous.modalities in (
            (Modality.SOUND,),
            (Modality.SOUND, Modality.SPEECH),
        )
        modalities = (Modality.SOUND,) if is_about_sound else _DESCRIPTION_ORDER
        span = previous.span if previous else plan.span
        return replace(plan, form=AnswerForm.SUMMARY, modalities=modalities, span=span)
    is_elliptical = question_type in (QuestionType.REPEAT, QuestionType.NEXT)
    lacks_subject = question_type in _EVENT_TYPES and not plan.subjects
    has_antecedent = previous and (previous.subjects or Modality.SPEECH in previous.modalities[:1])
    if not previous or not (is_follow_up or is_elliptical or (lacks_subject and has_antecedent)):
        return _resolve_without_context(plan)
    subjects = plan.subjects or previous.subjects
    span = previous.span if plan.span == FULL_SPAN else plan.span
    if question_type == QuestionType.REPEAT:
        question = plan.question if plan.subjects else previous.question
        return replace(previous, question=question, subjects=subjects, span=span)
    if not previous.modalities:
        return _resolve_without_context(plan)
    plan = replace(plan, subjects=subjects, span=span, audio_score=previous.audio_score)
    if previous.modalities[0] != Modality.SOUND:
        # After a fact, "When?" asks for a date, not for a position in the recording.
        form = AnswerForm.OPEN if plan.form == AnswerForm.TIME else plan.form
        plan = replace(plan, question_type=QuestionType.CONTENT, form=form)
        if question_type == QuestionType.DURATION and lacks_subject:
            plan = replace(plan, metadata_type=QuestionType.FILE_DURATION)
    elif question_type == QuestionType.NEXT:
        plan = replace(plan, question_type=QuestionType.ORDER, relation=Relation.GREATER)
    return replace(plan, modalities=previous.modalities)


def _resolve_without_context(plan: QueryPlan) -> QueryPlan:
    match plan.question_type:
        case QuestionType.DURATION if not plan.subjects and plan.form != AnswerForm.CHOICE:
            return replace(plan, question_type=QuestionType.FILE_DURATION)
        case kind if kind in _EVENT_TYPES and not plan.subjects and len(plan.modalities) > 1:
            return replace(plan, question_type=QuestionType.CONTENT)  # The event is not a sound.
        case QuestionType.REPEAT if plan.subjects:
            plan = replace(plan, question_type=QuestionType.PRESENCE, form=AnswerForm.YES_NO)
            return replace(plan, modalities=(Modality.SOUND,))
        case QuestionType.REPEAT:
            plan = replace(plan, question_type=QuestionType.DESCRIPTION, form=AnswerForm.SUMMARY)
            return replace(plan, modalities=_DESCRIPTION_ORDER)
        case QuestionType.NEXT:  # No frame shows what follows the recording.
            return replace(plan, question_type=QuestionType.CONTENT, modalities=(Modality.SPEECH,))
    return plan


def _may_ask_for_content(
    plan: QueryPlan, output: GateOutput, recording: Recording, models: Models
) -> bool:
    """Return whether a question that was planned as a file property may be about the words.

    "How long does it simmer?" may. The words are not analysed for a clear question about the file.
    """
    if plan.question_type not in PROPERTY_TYPES or plan.quantity is not None:
        return False
    if plan.question_type in PICTURE_TYPES and not recording.media.has_video:
        return True
    is_confident = output.type_probability >= _MIN_METADATA_PROBABILITY
    if is_confident and output.question_type == plan.question_type:
        return False
    return bool(extract_stems(plan.question) & models.reader.extract_content_terms(plan.question))


def _has_quoted_topic(plan: QueryPlan, history: Sequence[Turn], models: Models) -> bool:
    """Return True for "Where is the cat?" after the quotation "I put the cat in the garden"."""
    quotations = [text for turn in history for text in find_quotations(turn.answer)]
    if plan.question_type != QuestionType.CONTENT or not quotations:
        return False
    embeddings = models.embedder([plan.question, *quotations])
    return bool((embeddings[1:] @ embeddings[0]).max() >= _MIN_QUOTED_TOPIC_SIMILARITY)


def _select_modalities(
    plan: QueryPlan, recording: Recording, models: Models
) -> tuple[Modality, ...]:
    """Return the plan's modalities, with the fallbacks for its type and for `recording`."""
    if plan.question_type in _MODALITIES_BY_TYPE:
        return _MODALITIES_BY_TYPE[plan.question_type]
    modalities, first = list(plan.modalities), plan.modalities[0]
    if plan.question_type in (QuestionType.DESCRIPTION, QuestionType.MORE):
        if recording.media.is_still and Modality.VISUAL in modalities:
            return tuple(modality for modality in _PICTURE_MODALITIES if modality in modalities)
        return tuple(modality for modality in _DESCRIPTION_ORDER if modality in modalities)
    if plan.question_type == QuestionType.VOICE:  # A speaker may state a name, or be in view.
        return Modality.SOUND, Modality.SPEECH if plan.form == AnswerForm.OPEN else Modality.VISUAL
    if first == Modality.SPEECH and plan.form in (AnswerForm.QUOTATION, AnswerForm.SUMMARY):
        return (Modality.SPEECH,)  # No other modality has what is said.
    if first == Modality.SPEECH:
        modalities.append(Modality.OCR)
    elif first == Modality.SOUND:
        has_unknown_sound = not all(map(models.matcher.find_label, plan.subjects))
        if plan.question_type in _SPEECH_FALLBACK_TYPES or has_unknown_sound:
            modalities.append(Modality.SPEECH)
    elif not recording.media.has_video:
        modalities.append(Modality.SPEECH)
    elif plan.question_type == QuestionType.CONTENT and plan.form == AnswerForm.OPEN:
        # A short recording is transcribed only if the picture has no answer. A long one would be
        # transcribed first, to locate the frames.
        modalities += [Modality.SPEECH] * (first == Modality.VISUAL and not is_long(recording))
    return tuple(dict.fromkeys(modalities))
