"""The reader's question path: retrieve sentences, read them, verify, and quote."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from harken.formats.timestamps import format_timestamp
from harken.formats.transcripts import format_speaker
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.reader.comprehension import Passage, PassageReader
from harken.generators.reader.model import ReaderModel
from harken.generators.reader.quotation import build_answer
from harken.generators.reader.repairs import Repair, apply_repairs, find_repairs
from harken.generators.reader.retrieval import Retriever, select_passage, split_words
from harken.generators.reader.scope import Scope, ScopeClassifier
from harken.generators.reader.sentences import Sentence, split_sentences
from harken.generators.reader.summary import select_summary
from harken.locking import locked_cached_property
from harken.records import OcrText, Speech
from harken.runtime.text_embedding import TextEmbedder

# The thresholds were chosen on benchmarks/data/dev_reader_questions.tsv.
MIN_RELEVANCE = 0.09
"""Below this `compute_relevance`, a text is unlikely to answer a question."""
_MIN_TOPIC_SCORE, _MIN_TOPIC_SIMILARITY = 0.24, 0.25  # To quote a sentence without the model.
_MIN_MENTION_OVERLAP = 0.4
# Heuristics.
_MIN_STANDALONE_SCORE = 0.6  # A question with so good a match is read without the previous turn.
_PREVIOUS_TURN_WEIGHT = 0.5
_MAX_QUOTED_WORDS, _MAX_ABSTENTION_WORDS, _MIN_QUOTED_WORDS = 120, 30, 5
_MAX_QUESTION_WORDS, _MAX_PREVIOUS_ANSWER_WORDS = 60, 20
_MAX_TOPIC_HITS, _MIN_RUNNER_UP_RATIO = 2, 0.85
_MIN_SPEAKER_OVERLAP, _INTRODUCTION_SENTENCE_COUNT = 0.35, 2
_OCR_CONTEXT_LINE_COUNT = 4  # Reaches a slide's title.
_MAX_CAPTION_WORDS = 10  # On-screen text up to this length can be an answer as a whole.
_REPAIR_SENTENCE_COUNT = 20  # A summary's sentence is checked for repairs in so many after it.


@dataclass(frozen=True)
class _Retrieval:
    """The passage for a question. Its sentences are those at `indices` in the whole text."""

    indices: Sequence[int]
    passage: Passage
    repairs: Sequence[Repair]
    previous_turn: str

    def locate_support(self, positions: Iterable[int], *, keep_original: bool) -> list[int]:
        """Return the whole text's indices for `positions` in the passage, with their repairs."""
        support = set(positions)
        for repair in self.repairs:
            if support.intersection(repair.indices):
                support -= set(() if keep_original else repair.indices)
                support.add(repair.repair_index)
        return [self.indices[position] for position in support]


class TranscriptReader:
    """Verified answers from text. Models load on first use, and raise ModelError if they cannot.

    With `is_light`, no language model loads: an answer is the most relevant quotation.
    """

    def __init__(
        self,
        get_embedder: Callable[[], TextEmbedder],
        get_device: Callable[[], str],
        *,
        is_light: bool,
    ) -> None:
        self._get_embedder, self._get_device, self._is_light = get_embedder, get_device, is_light

    @locked_cached_property
    def _retriever(self) -> Retriever:
        return Retriever(self._get_embedder())

    @locked_cached_property
    def _scope_classifier(self) -> ScopeClassifier:
        return ScopeClassifier(self._retriever)

    @locked_cached_property
    def _passage_reader(self) -> PassageReader:
        return PassageReader(ReaderModel(self._get_device()), self._retriever)

    def compute_relevance(self, question: str, texts: Sequence[str]) -> float:
        """Return the best match of `question` among `texts`, from 0 to 1, without the reader."""
        return float(self._retriever.score_texts(question, texts).max()) if texts else 0.0

    def extract_content_terms(self, text: str) -> set[str]:
        """Return the stems of the uncommon words of `text`, without the reader model."""
        return self._retriever.extract_content_terms(text)

    def answer_question(
        self,
        question: str,
        form: AnswerForm,
        segments: Sequence[Speech],
        history: Sequence[tuple[str, str]] = (),
    ) -> GeneratedAnswer:
        """Return a short answer with timed quotations from `segments`, or an abstention."""
        if not (sentences := split_sentences(segments)):
            return GeneratedAnswer("I can't tell, because I can't make out any words.", True)
        return self._answer(question, form, sentences, history)

    def answer_from_ocr(
        self,
        question: str,
        form: AnswerForm,
        lines: Sequence[OcrText],
        *,
        is_about_text: bool = False,
    ) -> GeneratedAnswer:
        """Return a short answer with timed quotations from `lines`, or an abstention.

        With `is_about_text`, a few words that hold no shorter answer may be quoted as the answer.
        """
        sentences = [Sentence(line.time, line.text, ocr_text=(line,)) for line in lines]
        if not (sentences := [sentence for sentence in sentences if sentence.text.strip()]):
            return GeneratedAnswer("I can't tell, because I can't read any text on screen.", True)
        answer = self._answer(question, form, sentences, ())
        is_caption = _count_sentences(sentences, _MAX_CAPTION_WORDS) == len(sentences)
        is_eligible = is_about_text and is_caption and form is AnswerForm.OPEN
        if answer.cannot_tell and is_eligible and not self._is_light:
            texts = [sentence.text for sentence in sentences]
            if self._passage_reader.is_answered_by_screen(_format_question(question), texts):
                return _quote_scope(Scope.WHOLE, form, sentences)
        return answer

    def _answer(
        self,
        question: str,
        form: AnswerForm,
        sentences: Sequence[Sentence],
        history: Sequence[tuple[str, str]],
    ) -> GeneratedAnswer:
        if form is AnswerForm.SUMMARY:
            return self._summarize(question, sentences)
        scope = self._scope_classifier.classify_question(question, form)
        if sentences[0].ocr_text and form is AnswerForm.QUOTATION and scope is Scope.WHOLE:
            scope = Scope.TOPIC  # It may name one slide. Without a match, all text is quoted.
        if scope in (Scope.WHOLE, Scope.START, Scope.END):
            return _quote_scope(scope, form, sentences)
        texts = [sentence.text for sentence in sentences]
        question = _format_question(self._retriever.align_spelling(question, texts))
        retrieval = self._retrieve(question, sentences, "")
        retrieved = [sentences[index] for index in retrieval.indices]
        if sentences[0].segments and not self._retriever.is_english(retrieved):
            opening = "I can't tell, because I can only answer from speech in English."
            best_position = int(retrieval.passage.scores.argmax())
            return build_answer(opening, retrieved, [best_position], cannot_tell=True)
        if scope is Scope.MENTION:
            return self._answer_mention(question, sentences, retrieval)
        if scope is Scope.TOPIC or form is AnswerForm.TIME or self._is_light:
            return self._quote_topic(question, form, sentences, retrieval)
        attempts, score = [retrieval], retrieval.passage.scores.max()
        if history and score < _MIN_STANDALONE_SCORE:
            follow_up = self._retrieve(question, sentences, _format_turn(*history[-1]))
            attempts = [follow_up, retrieval] if score >= _MIN_TOPIC_SCORE else [follow_up]
        asks_who = form is AnswerForm.OPEN and "who" in split_words(question)
        answer = self._identify_speaker(question, sentences, retrieval) if asks_who else None
        return answer or self._read(question, form, sentences, attempts)

    def _identify_speaker(
        self, question: str, sentences: Sequence[Sentence], retrieval: _Retrieval
    ) -> GeneratedAnswer | None:
        """Return which of several speakers `question` asks for, as in "Who disagreed?"."""
        best = sentences[index := retrieval.indices[int(retrieval.passage.scores.argmax())]]
        if best.speaker is None or all(item.speaker == best.speaker for item in sentences):
            return None
        reader, label = self._passage_reader, format_speaker(best.speaker)
        if (
            "who" in split_words(best.text)  # The speaker may only ask the same question.
            or self._retriever.compute_overlaps(question, [best.text])[0] < _MIN_SPEAKER_OVERLAP
            or not reader.is_about_speaker(question, best.text, label)
        ):
            return None
        own_texts = [item.text for item in sentences if item.speaker == best.speaker]
        name = reader.find_own_name(" ".join(own_texts[:_INTRODUCTION_SENTENCE_COUNT]))
        return build_answer(
            f"{name} ({label.lower()})." if name else f"{label}.", sentences, [index]
        )

    def _read(
        self,
        question: str,
        form: AnswerForm,
        sentences: Sequence[Sentence],
        attempts: Sequence[_Retrieval],
    ) -> GeneratedAnswer:
        """Return the first verified answer among `attempts`, or an abstention."""
        reader = self._passage_reader
        # The gate can take an either/or question for yes/no. The model may still say yes or no.
        if form is AnswerForm.YES_NO and "or" in split_words(question):
            form = AnswerForm.CHOICE
        for retrieval in attempts:
            arguments = question, retrieval.passage, retrieval.previous_turn
            if form is AnswerForm.YES_NO:
                finding = reader.decide_yes_no(*arguments)
            else:
                finding = reader.find_answer(*arguments, is_choice=form is AnswerForm.CHOICE)
            if finding:
                support = retrieval.locate_support(finding.indices, keep_original=False)
                answer = build_answer(f"{finding.answer}.", sentences, support)
                # Another modality may have the topic that this denial's passage lacks.
                lacks_topic = not reader.has_topic(question, retrieval.passage)
                return replace(answer, is_provisional=finding.answer == "No" and lacks_topic)
        return _create_abstention(sentences)

    def _retrieve(
        self, question: str, sentences: Sequence[Sentence], previous_turn: str
    ) -> _Retrieval:
        texts = [sentence.text for sentence in sentences]
        scores = self._retriever.score_texts(question, texts)
        if previous_turn:
            scores += _PREVIOUS_TURN_WEIGHT * self._retriever.score_texts(previous_turn, texts)
        indices = select_passage(sentences, scores)
        texts = [texts[index] for index in indices]
        if sentences[0].ocr_text:  # Lines rarely end with punctuation.
            texts = [f"{text.rstrip('.')}." for text in texts]
            passage = Passage(texts, scores[indices], _OCR_CONTEXT_LINE_COUNT)
            return _Retrieval(indices, passage, [], previous_turn)
        repairs = find_repairs(texts, self._retriever)
        passage = Passage(apply_repairs(texts, repairs), scores[indices])
        return _Retrieval(indices, passage, repairs, previous_turn)

    def _find_topic(self, question: str, retrieval: _Retrieval) -> list[int]:
        """Return the indices of any sentences on the topic of `question`, with their repairs."""
        texts, scores = retrieval.passage.texts, retrieval.passage.scores
        similarities = self._retriever.compute_similarities(question, texts)
        min_score = max(_MIN_TOPIC_SCORE, _MIN_RUNNER_UP_RATIO * scores.max())
        positions: list[int] = []
        for hit in np.argsort(-scores)[:_MAX_TOPIC_HITS].tolist():
            if scores[hit] >= min_score and similarities[hit] >= _MIN_TOPIC_SIMILARITY:
                is_incomplete = (
                    texts[hit].endswith("?") or len(texts[hit].split()) <= _MIN_QUOTED_WORDS
                )
                positions += range(hit, min(hit + 1 + is_incomplete, len(texts)))
        return retrieval.locate_support(positions, keep_original=True)

    def _quote_topic(
        self, question: str, form: AnswerForm, sentences: Sequence[Sentence], retrieval: _Retrieval
    ) -> GeneratedAnswer:
        support = self._find_topic(question, retrieval)
        if sentences[0].ocr_text and form is AnswerForm.QUOTATION:
            # The question may name what bears the text, such as a sign, rather than the text.
            times = {sentences[index].time for index in support}
            indices = [index for index, line in enumerate(sentences) if line.time in times]
            return _quote_scope(Scope.WHOLE, form, [sentences[i] for i in indices] or sentences)
        if not support:
            return _create_abstention(sentences)
        if form is AnswerForm.YES_NO:
            opening = "I can't tell with this small model, but this passage may answer it."
            return build_answer(opening, sentences, support, cannot_tell=True)
        is_unread = self._is_light and form not in (AnswerForm.TIME, AnswerForm.QUOTATION)
        return build_answer("This passage matches best." if is_unread else "", sentences, support)

    def _answer_mention(
        self, question: str, sentences: Sequence[Sentence], retrieval: _Retrieval
    ) -> GeneratedAnswer:
        support = self._find_topic(question, retrieval)
        texts = [sentences[index].text for index in sorted(support)]
        if (
            support
            and self._retriever.compute_overlaps(question, texts).max() >= _MIN_MENTION_OVERLAP
        ):
            return build_answer("Yes, it comes up.", sentences, support)
        if not self._is_light:
            finding = self._passage_reader.decide_yes_no(question, retrieval.passage, "")
            if finding and finding.answer == "Yes":
                support = retrieval.locate_support(finding.indices, keep_original=True)
                return build_answer("Yes, it comes up.", sentences, support)
        if support:
            opening = "I can't tell. This passage is the closest."
            return build_answer(opening, sentences, support, cannot_tell=True)
        return GeneratedAnswer(f"No, I found no mention of that in {_name_source(sentences)}.")

    def _summarize(self, question: str, sentences: Sequence[Sentence]) -> GeneratedAnswer:
        texts = [sentence.text for sentence in sentences]
        indices = set(select_summary(question, texts, self._retriever))
        if sentences[0].ocr_text:
            return build_answer("", sentences, indices)
        for index in sorted(indices):
            following = texts[index : index + _REPAIR_SENTENCE_COUNT + 1]
            for repair in find_repairs(following, self._retriever):
                indices.update([index + repair.repair_index] if 0 in repair.indices else [])
        is_complete = len(indices) == len(sentences)
        return build_answer("" if is_complete else "These are the main points.", sentences, indices)


def _count_sentences(sentences: Iterable[Sentence], max_words: int) -> int:
    """Return how many leading `sentences` total at most `max_words`."""
    totals = accumulate(len(sentence.text.split()) for sentence in sentences)
    return sum(total <= max_words for total in totals)


def _quote_scope(scope: Scope, form: AnswerForm, sentences: Sequence[Sentence]) -> GeneratedAnswer:
    """Return the start, the end, or up to _MAX_QUOTED_WORDS of `sentences`."""
    indices = range(len(sentences))
    if form is AnswerForm.YES_NO:
        count = max(_count_sentences(sentences, _MAX_ABSTENTION_WORDS), 1)
        return build_answer("Yes.", sentences, indices[:count])
    if scope is not Scope.WHOLE:
        indices = indices if scope is Scope.START else indices[::-1]
        if (first := sentences[indices[0]]).ocr_text:
            screen = [index for index in indices if sentences[index].time == first.time]
            return _quote_scope(Scope.WHOLE, form, [sentences[index] for index in sorted(screen)])
        count = _count_sentences((sentences[index] for index in indices), _MIN_QUOTED_WORDS - 1)
        return build_answer("", sentences, indices[: count + 1])
    count, opening = max(_count_sentences(sentences, _MAX_QUOTED_WORDS), 1), ""
    if count < len(sentences):
        opening = f"This is the start; it continues until {format_timestamp(sentences[-1].time)}."
    return build_answer(opening, sentences, indices[:count])


def _format_question(question: str) -> str:
    """Return the last _MAX_QUESTION_WORDS of `question`, capitalised and with a question mark."""
    question = " ".join(question.split()[-_MAX_QUESTION_WORDS:]).rstrip("?.! ")
    return f"{question[:1].upper()}{question[1:]}?"


def _format_turn(question: str, answer: str) -> str:
    """Return an earlier turn for a prompt, without the answer's quotations."""
    question = " ".join(question.split()[-_MAX_QUESTION_WORDS:]).rstrip("?")
    answer = " ".join(answer.partition(" At ")[0].split()[:_MAX_PREVIOUS_ANSWER_WORDS])
    return f"{question}? {answer} "


def _name_source(sentences: Sequence[Sentence]) -> str:
    return "the text on screen" if sentences[0].ocr_text else "what is said"


def _create_abstention(sentences: Sequence[Sentence]) -> GeneratedAnswer:
    """Return an abstention, which quotes `sentences` if they are few."""
    opening = f"I can't tell, because I found no answer to that in {_name_source(sentences)}."
    is_short = _count_sentences(sentences, _MAX_ABSTENTION_WORDS) == len(sentences)
    return build_answer(opening, sentences, range(len(sentences) * is_short), cannot_tell=True)
