"""Answering a question from frames: select, generate, verify, and otherwise abstain."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from harken.analysis.ocr.layout import merge_frames
from harken.analysis.recording import FrameFeatures, Recording
from harken.analysis.spans import Span
from harken.formats.timestamps import format_timestamp
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.dialogue import PromptTurn
from harken.generators.smolvlm.generation import GreedyGenerator, PrefixCache
from harken.generators.smolvlm.prompt import NUMBER_WORDS
from harken.generators.visual import verification
from harken.generators.visual.frame_selection import select_frame_times
from harken.generators.visual.session import FrameSession
from harken.generators.visual.visibility import VisibilityClassifier
from harken.generators.visual.words import Word, format_sentence, truncate_before
from harken.locking import locked_cached_property
from harken.records import OcrText
from harken.runtime.text_embedding import TextEmbedder

_DESCRIPTION_PROMPT = "Describe this video in one sentence."  # The adapters were trained on it.
_SETTING_PROMPT = "What kind of place is this?"
_PERSON_NOUNS = frozenset(
    {"person", "people", "man", "men", "woman", "women", "boy", "girl", "child"}
)
_BRIEF_ANSWER_INSTRUCTION = "Give a very brief answer."  # SmolVLM2 was trained on it.
_MAX_HISTORY_TURNS = 3  # As in the HEAR paper.
# These thresholds were chosen on benchmarks/data/dev_visual_questions.tsv.
_MIN_VISIBILITY_SCORE = -0.2
_MIN_YES_PROBABILITY, _MAX_NO_PROBABILITY = 0.88, 0.7  # The model is biased towards Yes.
_MAX_ABSENT_SUBJECT_PROBABILITY = 0.3
_MIN_COUNT_PROBABILITY = 0.5
_MIN_RETRY_PROBABILITY = 0.75
_MIN_CONFIDENT_PROBABILITY = 0.6
_MIN_MOMENT_SIMILARITY = 0.05  # SigLIP's calibration makes this a probability of 0.001.

_ABSTENTION = "I can't tell"
_NO_PICTURE = "this file has no picture"
_BLACK_SCREEN = "this video has no picture, only a black screen"
_NOT_VISIBLE = "the picture doesn't show that"
_UNCERTAIN = "I can't see that clearly enough"


class VisualAnswerer:
    """Answers questions about a recording's frames. It loads each model on first use."""

    def __init__(
        self,
        get_generator: Callable[[], GreedyGenerator],
        get_embedder: Callable[[], TextEmbedder] = TextEmbedder,
    ) -> None:
        self._get_generator, self._get_embedder = get_generator, get_embedder
        self.prefix_caches: WeakKeyDictionary[FrameFeatures, PrefixCache] = WeakKeyDictionary()
        """Each is freed with the frames whose tokens it holds."""

    def answer_question(
        self,
        question: str,
        form: AnswerForm,
        recording: Recording,
        history: Sequence[tuple[str, str]] = (),
        focus_spans: Sequence[Span] = (),
        prompt_context: Sequence[str] = (),
    ) -> GeneratedAnswer:
        """Return a verified answer or an abstention. Raise `MediaError` or `ModelError`.

        `focus_spans`, best first, restrict the frames. `prompt_context` is the adapter's lines of
        sound evidence. `AnswerForm.SUMMARY` gives a description of the picture alone.
        """
        if not recording.media.has_video:
            return _create_abstention(_NO_PICTURE)
        is_summary = form is AnswerForm.SUMMARY
        if not is_summary and not self.is_visible(question):
            return _create_abstention(_NOT_VISIBLE)
        if form is AnswerForm.TIME:
            return _locate_moment(question, recording)
        can_rank = not is_summary and not recording.analysis.analysers.is_light()
        times = select_frame_times(recording, focus_spans, question if can_rank else None)
        frames = recording.analysis.encode_frames(times)
        if recording.is_black(times):  # The model would hallucinate.
            answer = _create_abstention(_BLACK_SCREEN)
        else:
            session = FrameSession(
                self._get_generator(),
                frames,
                recording.media.duration,
                self.prefix_caches.setdefault(frames, PrefixCache()),
                () if is_summary else _format_history(history),
                () if is_summary else tuple(prompt_context),
            )
            answer = _generate_answer(_punctuate_question(question), form, recording, session)
        return replace(answer, frames=tuple(round(time, 2) for time in frames.times))

    def is_visible(self, question: str) -> bool:
        """Return whether a picture could answer `question`."""
        return self._classifier.score_question(question) >= _MIN_VISIBILITY_SCORE

    def compute_yes_probability(
        self, question: str, recording: Recording, times: tuple[float, ...]
    ) -> float:
        """Return the probability of Yes rather than No, about the frames at `times`."""
        frames = recording.analysis.encode_frames(times)
        prefix_cache = self.prefix_caches.setdefault(frames, PrefixCache())
        session = FrameSession(
            self._get_generator(), frames, recording.media.duration, prefix_cache
        )
        with session.prefill_question(question) as state:
            return session.compute_yes_probability(state)

    @locked_cached_property
    def _classifier(self) -> VisibilityClassifier:
        return VisibilityClassifier(self._get_embedder())


def _generate_answer(
    question: str, form: AnswerForm, recording: Recording, session: FrameSession
) -> GeneratedAnswer:
    if form is AnswerForm.SUMMARY:
        return _describe_frames(recording, session)
    if form is AnswerForm.YES_NO:
        return _answer_yes_no(question, recording, session)
    if form is AnswerForm.COUNT:
        return _answer_count(question, session)
    words = session.generate_sentence(question)
    if verification.is_refusal(words):
        words = session.generate_sentence(f"{question} {_BRIEF_ANSWER_INSTRUCTION}")
        if any(word.confidence < _MIN_RETRY_PROBABILITY for word in words[:1]):
            return _create_abstention(_UNCERTAIN)
    if verification.is_refusal(words) or _has_absent_subject(words, session):
        return _create_abstention(_NOT_VISIBLE)
    return _format_answer(*_verify_literals(words, question, recording, session))


def _answer_yes_no(question: str, recording: Recording, session: FrameSession) -> GeneratedAnswer:
    with session.prefill_question(question) as state:
        probability = session.compute_yes_probability(state)
        if _MAX_NO_PROBABILITY < probability < _MIN_YES_PROBABILITY:
            return _create_abstention(_UNCERTAIN)
        verdict = "Yes" if probability >= _MIN_YES_PROBABILITY else "No"
        words = session.continue_sentence(state, verdict)
    words, ocr_text = _verify_literals(words, question, recording, session)
    if verification.is_refusal(words):
        return GeneratedAnswer(f"{verdict}.")
    return _format_answer(words, ocr_text)


def _answer_count(question: str, session: FrameSession) -> GeneratedAnswer:
    """Return the largest confident count of any frame, because objects move out of view."""
    probabilities = session.compute_count_probabilities(question)
    counts = np.nonzero(probabilities >= _MIN_COUNT_PROBABILITY)[1]
    if not len(counts):
        return _create_abstention("I can't count them reliably")
    count = int(counts.max())
    return GeneratedAnswer(f"I count {NUMBER_WORDS[count - 1]}." if count else "I see none.")


def _describe_frames(recording: Recording, session: FrameSession) -> GeneratedAnswer:
    def compute_similarities(texts: Sequence[str]) -> np.ndarray:
        embeddings = recording.analysis.embed_frames(session.frames.times)[1]
        return (analysers.siglip_text_encoder.model.embed_texts(texts) @ embeddings.T).max(1)

    analysers = recording.analysis.analysers
    words = _remove_absent_people(session.generate_sentence(_DESCRIPTION_PROMPT), session)
    if not words:
        words = _remove_absent_people(session.generate_sentence(_SETTING_PROMPT), session)
    if verification.is_refusal(words):
        return _create_abstention(_UNCERTAIN)
    words, ocr_text = _verify_literals(words, "", recording, session)
    words = verification.remove_uncertain_attributes(words)
    if not analysers.is_light():
        words = verification.remove_mismatched_clauses(words, compute_similarities)
    return _format_answer(words, ocr_text)


def _remove_absent_people(words: list[Word], session: FrameSession) -> list[Word]:
    """Return the clauses before the first mention of a person, if the model sees nobody."""
    index = next((index for index, word in enumerate(words) if word.key in _PERSON_NOUNS), None)
    if index is None:
        return words
    with session.prefill_question("Can you see a person?") as state:
        is_absent = session.compute_yes_probability(state) < _MAX_ABSENT_SUBJECT_PROBABILITY
    return truncate_before(words, index) if is_absent else words


def _locate_moment(question: str, recording: Recording) -> GeneratedAnswer:
    if recording.analysis.analysers.is_light():
        return _create_abstention("the 256m model doesn't search the picture for a time")
    time, similarity = recording.rank_frames(question)[0]
    if similarity < _MIN_MOMENT_SIMILARITY:
        return _create_abstention("I didn't find that in the picture")
    text = f"The picture matches that best at {format_timestamp(time)}."
    return GeneratedAnswer(text, frames=(round(time, 2),))


def _has_absent_subject(words: Sequence[Word], session: FrameSession) -> bool:
    """Return True for "The hat is red." if the model sees no hat: it accepts any premise."""
    keys = [word.key for word in words]
    verb_index = next((index for index, key in enumerate(keys) if key in ("is", "are")), 0)
    if keys[0] != "the" or verb_index < 2:
        return False
    if all(word.confidence >= _MIN_CONFIDENT_PROBABILITY for word in words[verb_index + 1 :]):
        return False  # It saves a prompt: an invented attribute has likely rivals.
    subject = " ".join(keys[1:verb_index]).partition("'s")[0]
    with session.prefill_question(f"Can you see the {subject}?") as state:
        return session.compute_yes_probability(state) < _MAX_ABSENT_SUBJECT_PROBABILITY


def _verify_literals(
    words: Sequence[Word], question: str, recording: Recording, session: FrameSession
) -> tuple[list[Word], tuple[OcrText, ...]]:
    """Return the supported clauses of `words`, and the on-screen text that they were checked on."""
    lines: list[OcrText] = []

    def read_screen_text() -> str:
        if not lines:
            lines.extend(merge_frames(recording.analysis.recognise_text(session.frames.times)))
        return " ".join(line.text for line in lines)

    known_text = " ".join([question, *session.prompt_context])
    encode_text = session.generator.prompt_encoder.encode_text
    verified = verification.remove_unsupported_clauses(
        words, known_text, read_screen_text, encode_text
    )
    verified = verification.remove_uncertain_clauses(verified)
    return verified, tuple(lines) if len(verified) == len(words) else ()


def _format_answer(words: Sequence[Word], ocr_text: tuple[OcrText, ...]) -> GeneratedAnswer:
    if not words:
        return _create_abstention(_UNCERTAIN)
    return GeneratedAnswer(format_sentence(words), ocr_text=ocr_text)


def _create_abstention(reason: str) -> GeneratedAnswer:
    return GeneratedAnswer(f"{_ABSTENTION}: {reason}.", cannot_tell=True)


def _format_history(history: Sequence[tuple[str, str]]) -> tuple[PromptTurn, ...]:
    """Return the last turns, except abstentions, which the model would imitate."""
    return tuple(
        PromptTurn(_punctuate_question(question), answer)
        for question, answer in history[-_MAX_HISTORY_TURNS:]
        if answer and not answer.startswith(_ABSTENTION)
    )


def _punctuate_question(question: str) -> str:
    """Return `question` as a capitalised sentence, as in the model's training data."""
    return question[:1].upper() + question[1:] + "?" * question[-1:].isalnum()
