"""One `AnswerGenerator` for each modality: what it retrieves, and which model or code answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, override

from harken.analysis.recording import Recording
from harken.analysis.sound.soundtrack import LIKELY_SCORE_THRESHOLD
from harken.analysis.spans import FULL_SPAN, Span
from harken.analysis.speech.transcript import LANGUAGE_NAMES
from harken.analysis.time_steps import FEATURE_SECONDS
from harken.assistant.evidence import collect_sound_evidence, describe_missing_audio
from harken.assistant.focus import find_event_spans, find_topic_spans, is_long
from harken.assistant.models import Models
from harken.assistant.planner import Turn
from harken.assistant.prompt_context import format_prompt_context
from harken.cache import CacheEntry
from harken.formats.dialogues import AvsdDialogue, AvsdTurn
from harken.formats.features import MODALITIES, ClipFeatures
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.query import Modality, QueryPlan, QuestionType
from harken.generators.reader import MIN_RELEVANCE
from harken.generators.structured.findings import AudioEvidence
from harken.generators.structured.metadata import NO_PICTURE_ANSWER, generate_metadata_answer
from harken.generators.structured.phrases import CANNOT_TELL, get_language_name
from harken.generators.structured.sounds import describe_other_sounds, generate_sound_answer
from harken.generators.structured.speakers import generate_speaker_count_answer
from harken.media import Media
from harken.records import OcrText, Speech

# All values are heuristic.
_RELATION_MARGIN_SECONDS = 30  # The search range for what comes before or after a sound.
_MAX_DESCRIBED_OCR_WORDS, _MAX_SUPPLEMENT_OCR_WORDS = 40, 10


@dataclass(frozen=True)
class AnswerGenerator[EvidenceT](ABC):
    """Answers `plan` about `recording` from one modality. Both steps can raise `MediaError`."""

    plan: QueryPlan
    recording: Recording
    history: Sequence[Turn]
    models: Models
    modality: ClassVar[Modality | None] = None

    @abstractmethod
    def retrieve_evidence(self) -> EvidenceT:
        """Return what the modality holds for the question, analysing it on first use."""

    @abstractmethod
    def generate_answer(self, evidence: EvidenceT) -> GeneratedAnswer:
        """Return the answer that `evidence` supports, or an abstention."""

    def _list_earlier_turns(self) -> list[tuple[str, str]]:
        """Return the (question, answer) pairs about this modality and span.

        A model copies an earlier verdict, so it gets none on sound events or on the same question.
        """
        return [
            (turn.plan.question, turn.truncate_answer())
            for turn in self.history
            if self.modality in turn.plan.modalities and turn.plan.span == self.plan.span
            if turn.plan.question.casefold() != self.plan.question.casefold()
            if not (
                turn.plan.modalities[0] == Modality.SOUND and turn.plan.form == AnswerForm.YES_NO
            )
        ]

    def _read_text(
        self, texts: Sequence[str], read: Callable[[], GeneratedAnswer], supplement: GeneratedAnswer
    ) -> GeneratedAnswer:
        """Return the reader's answer `read()`.

        If another modality had priority, irrelevant `texts` are not read, and `supplement` replaces
        an abstention.
        """
        plan = self.plan
        if plan.modalities[0] == self.modality or plan.form == AnswerForm.SUMMARY:
            return mark_denial(read(), plan.form)
        is_relevant = self.models.reader.compute_relevance(plan.question, texts) >= MIN_RELEVANCE
        if is_relevant and not (answer := read()).cannot_tell:
            return mark_denial(answer, plan.form)
        return replace(supplement, cannot_tell=True, is_supplement=bool(texts))


class MetadataGenerator(AnswerGenerator[Media]):
    """Exact answers about the file."""

    @override
    def retrieve_evidence(self) -> Media:
        return self.recording.media

    @override
    def generate_answer(self, evidence: Media) -> GeneratedAnswer:
        if not (metadata_type := self.plan.metadata_type):
            return generate_metadata_answer(self.plan, evidence)
        answer = generate_metadata_answer(replace(self.plan, question_type=metadata_type), evidence)
        text = "This file has no picture." if answer == NO_PICTURE_ANSWER else answer.text
        return GeneratedAnswer(text, cannot_tell=True, is_supplement=True)


class SoundGenerator(AnswerGenerator[AudioEvidence]):
    """Exact answers about the sound classifier's events."""

    modality = Modality.SOUND

    @override
    def retrieve_evidence(self) -> AudioEvidence:
        recording, subjects, matcher = self.recording, self.plan.subjects, self.models.matcher
        if reason := _explain_missing_audio(recording):
            return AudioEvidence(no_audio_reason=reason)
        soundtrack = recording.detect_sounds()
        if is_long(recording) and (spans := find_event_spans(subjects, recording, matcher)):
            margin = _RELATION_MARGIN_SECONDS * (self.plan.question_type == QuestionType.ORDER)
            soundtrack = soundtrack.restrict_to_spans(span.widen(margin) for span in spans)
        return collect_sound_evidence(soundtrack, subjects, None, matcher)

    @override
    def generate_answer(self, evidence: AudioEvidence) -> GeneratedAnswer:
        if self.plan.question_type == QuestionType.MORE:
            return describe_other_sounds(evidence, " ".join(turn.answer for turn in self.history))
        return generate_sound_answer(self.plan, evidence, self.recording.extent)


class SpeechGenerator(AnswerGenerator[Sequence[Speech]]):
    """The reader's answers from the transcript."""

    modality = Modality.SPEECH

    @override
    def retrieve_evidence(self) -> Sequence[Speech]:
        return [] if _explain_missing_audio(self.recording) else self.recording.transcribe()[0]

    @override
    def generate_answer(self, evidence: Sequence[Speech]) -> GeneratedAnswer:
        plan = self.plan
        if not evidence:
            return self._explain_missing_words()
        if plan.question_type == QuestionType.LANGUAGE:
            return self._name_language(evidence)
        if plan.question_type == QuestionType.SPEAKER_COUNT:
            return generate_speaker_count_answer(plan, evidence)
        form, history = plan.form, self._list_earlier_turns()
        if form == AnswerForm.TIME and plan.modalities[0] == Modality.SOUND:
            form = AnswerForm.OPEN  # A mention of the sound does not say when it occurs.
        return self._read_text(
            [segment.text for segment in evidence],
            partial(self.models.reader.answer_question, plan.question, form, evidence, history),
            GeneratedAnswer("I found no answer in what is said either."),
        )

    def _name_language(self, evidence: Sequence[Speech]) -> GeneratedAnswer:
        """Return the spoken language, unless the question is about one that a speaker names."""
        plan, reader = self.plan, self.models.reader
        question_terms = reader.extract_content_terms(plan.question)
        mentions = (segment for segment in evidence if _has_language_name(segment.text))
        if plan.form == AnswerForm.OPEN and any(
            question_terms & reader.extract_content_terms(segment.text) for segment in mentions
        ):
            answer = reader.answer_question(plan.question, plan.form, evidence)
            if not answer.cannot_tell and _has_language_name(answer.text.partition('"')[0]):
                return answer
        language = get_language_name(self.recording.transcribe()[1])
        return GeneratedAnswer(f"The language is {language}.", speech=(evidence[0],))

    def _explain_missing_words(self) -> GeneratedAnswer:
        if not (reason := _explain_missing_audio(self.recording)):
            soundtrack = self.recording.detect_sounds()
            for label, verb in (("speech", "speaking"), ("singing", "singing")):
                if soundtrack.scores.get(label, 0) >= LIKELY_SCORE_THRESHOLD:
                    text = f"{CANNOT_TELL}: someone is {verb}, but I can't make out the words."
                    return GeneratedAnswer(text, True, tuple(soundtrack.find_events(label)))
            reason = "I don't hear anyone speaking"
        if self.plan.question_type != QuestionType.CONTENT and self.plan.form == AnswerForm.SUMMARY:
            return GeneratedAnswer("")  # The description of the sound has the reason.
        is_speaker_count = self.plan.question_type == QuestionType.SPEAKER_COUNT
        if is_speaker_count or self.plan.form in (AnswerForm.QUOTATION, AnswerForm.SUMMARY):
            return GeneratedAnswer(f"{reason[0].upper()}{reason[1:]}.", is_negative=True)
        return GeneratedAnswer(f"{CANNOT_TELL}: only words could answer that, and {reason}.", True)


class OcrGenerator(AnswerGenerator[Sequence[OcrText]]):
    """The reader's answers from the on-screen text."""

    modality = Modality.OCR

    @override
    def retrieve_evidence(self) -> Sequence[OcrText]:
        plan, lines = self.plan, self.recording.read_screen_text()
        # As in "What is on the slide when she mentions the survey?".
        if lines and plan.form == AnswerForm.QUOTATION and Modality.SPEECH in plan.modalities:
            for span in find_topic_spans(plan.question, self.recording, self.models.matcher):
                time = max((line.time for line in lines if line.time <= span.end), default=None)
                return [line for line in lines if line.time == time] or lines
        return lines

    @override
    def generate_answer(self, evidence: Sequence[OcrText]) -> GeneratedAnswer:
        plan, reader = self.plan, self.models.reader
        if not self.recording.media.has_video:
            return NO_PICTURE_ANSWER
        if plan.question_type == QuestionType.HAS_TEXT and not evidence:
            return GeneratedAnswer("No, I can't read any text on screen.", is_negative=True)
        if plan.question_type in (
            QuestionType.HAS_TEXT,
            QuestionType.DESCRIPTION,
            QuestionType.MORE,
        ):
            answer = _quote_screen_text(evidence)
            verdict = "Yes. " * (plan.question_type == QuestionType.HAS_TEXT)
            return replace(answer, text=verdict + answer.text)
        is_about_text = (
            plan.modalities[0] == Modality.OCR and Modality.SPEECH not in plan.modalities
        )
        read = partial(
            reader.answer_from_ocr, plan.question, plan.form, evidence, is_about_text=is_about_text
        )
        supplement = GeneratedAnswer("I found no answer in the text on screen either.")
        if sum(len(line.text.split()) for line in evidence) <= _MAX_SUPPLEMENT_OCR_WORDS:
            supplement = _quote_screen_text(evidence)
        return self._read_text([line.text for line in evidence], read, supplement)


class _VisualContext(NamedTuple):
    focus_spans: Sequence[Span] = ()
    prompt_context: Sequence[str] = ()


class VisualGenerator(AnswerGenerator[_VisualContext]):
    """SmolVLM2's answers, with the adapter, from frames that the other modalities can locate."""

    modality = Modality.VISUAL

    @override
    def retrieve_evidence(self) -> _VisualContext:
        plan, recording, matcher = self.plan, self.recording, self.models.matcher
        has_both = recording.media.has_video and recording.media.has_audio
        if not has_both or plan.question_type != QuestionType.CONTENT:
            return _VisualContext()
        spans: Sequence[Span] = ()
        if Modality.SOUND in plan.modalities:
            if is_long(recording):
                spans = find_event_spans(plan.subjects, recording, matcher)
            sounds = SoundGenerator(plan, recording, self.history, self.models).retrieve_evidence()
            return _VisualContext(spans, format_prompt_context(sounds))
        if Modality.SPEECH in plan.modalities and is_long(recording):
            spans = find_topic_spans(plan.question, recording, matcher)
        return _VisualContext(spans)

    @override
    def generate_answer(self, evidence: _VisualContext) -> GeneratedAnswer:
        plan, history = self.plan, self._list_earlier_turns()
        if not self.recording.media.has_video:
            return NO_PICTURE_ANSWER
        answerer = self.models.visual_answerer
        answer = answerer.answer_question(
            plan.question, plan.form, self.recording, history, *evidence
        )
        return mark_denial(answer, plan.form)


class HearCheckpointGenerator(AnswerGenerator[tuple[ClipFeatures, tuple[float, ...]]]):
    """A HEAR checkpoint's answers. It reads only features, and has no means to abstain."""

    @override
    def retrieve_evidence(self) -> tuple[ClipFeatures, tuple[float, ...]]:
        """Return the span's features, as `harken extract` computes them, and their frame times."""
        from harken.hear.feature_extractor import EXTRACTED_FEATURE_KIND

        media, analysis = self.recording.media, self.recording.analysis

        def run_extractor() -> CacheEntry:
            return dict(zip(MODALITIES, self.models.feature_extractor(media), strict=True))

        entry = analysis.memoize_entry(run_extractor, "features", EXTRACTED_FEATURE_KIND)
        audio, video = entry["audio"], entry["video"]
        start, end = (seconds / FEATURE_SECONDS for seconds in self.recording.extent)
        steps = range(len(audio))[int(start) : math.ceil(end)] or [len(audio) - 1]
        times = tuple((step + 0.5) * FEATURE_SECONDS for step in steps if media.has_video)
        return (audio[steps], video[steps]), times

    @override
    def generate_answer(self, evidence: tuple[ClipFeatures, tuple[float, ...]]) -> GeneratedAnswer:
        (clip, frame_times), answerer = evidence, self.models.hear_answerer
        turns = [AvsdTurn(turn.plan.question, turn.truncate_answer()) for turn in self.history]
        dialogue = AvsdDialogue("", (*turns, AvsdTurn(self.plan.question, "")))
        dialogues = [answerer.model.prepare_dialogue(dialogue)]
        (text,) = answerer.generate_answers(dialogues, [clip], [self.plan.audio_score])
        return GeneratedAnswer(text, frames=frame_times)


def select_generators(
    plan: QueryPlan, recording: Recording, history: Sequence[Turn], models: Models
) -> list[AnswerGenerator[Any]]:
    """Return the generators to try for `plan`, in order. None has done any work yet."""
    if models.is_hear_checkpoint:
        return [HearCheckpointGenerator(plan, recording, history, models)]
    classes = (SoundGenerator, SpeechGenerator, VisualGenerator, OcrGenerator)
    generators: dict[Modality | None, AnswerGenerator[Any]] = {
        cls.modality: cls(plan, recording, history, models) for cls in classes
    }
    selected = [generators[modality] for modality in plan.modalities]
    if plan.metadata_type or not selected:
        selected.append(MetadataGenerator(plan, recording, history, models))
    return selected


def _has_language_name(text: str) -> bool:
    return any(name in text for name in LANGUAGE_NAMES.values())


def _explain_missing_audio(recording: Recording) -> str | None:
    """Return why `recording` has no sound, or None if it has."""
    media = recording.media
    if media.has_audio and not recording.detect_sounds().is_silent:
        return None
    if media.has_audio and recording.span != FULL_SPAN:
        return "this part is silent"
    return describe_missing_audio(media.has_video)


def mark_denial(answer: GeneratedAnswer, form: AnswerForm) -> GeneratedAnswer:
    """Flag a No, which by contract opens the answer. Without evidence, it is provisional."""
    if form != AnswerForm.YES_NO or answer.cannot_tell or not answer.text.startswith("No"):
        return answer
    has_evidence = answer.speech or answer.ocr_text or answer.frames
    return replace(
        answer, is_negative=True, is_provisional=answer.is_provisional or not has_evidence
    )


def _quote_screen_text(lines: Sequence[OcrText]) -> GeneratedAnswer:
    """Return the first line of each screen, then others, up to _MAX_DESCRIBED_OCR_WORDS."""
    titles = {line.time: line for line in reversed(lines)}
    ranked = sorted(lines, key=lambda line: titles[line.time] is not line)
    totals = accumulate(len(line.text.split()) for line in ranked)
    count = max(sum(total <= _MAX_DESCRIBED_OCR_WORDS for total in totals), 1)
    quoted = sorted(ranked[:count], key=lines.index)
    text = f"The screen shows {', '.join(f'"{line.text}"' for line in quoted)}"
    text += ", and more text." if count < len(lines) else "."
    return GeneratedAnswer(text if quoted else "", ocr_text=tuple(quoted))
