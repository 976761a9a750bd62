"""Reading a short passage with the model, and verifying the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harken.generators.reader.model import EncodedPrompt, ReaderModel
from harken.generators.reader.retrieval import WORD, Retriever, extract_terms, split_words

_UNANSWERABLE, _NEUTRAL = "unanswerable", "it is not possible to tell"
# The thresholds were chosen on benchmarks/data/dev_reader_questions.tsv.
_CLEAR_UNANSWERABLE, _DOUBTFUL_UNANSWERABLE, _MAX_UNANSWERABLE = 0.03, 0.17, 0.55
_WEAK_ENTAILMENT, _MIN_ENTAILMENT, _STRONG_ENTAILMENT = 0.35, 0.85, 0.96
_MIN_ANSWER_PROBABILITY = 0.7  # Given that the model answers. Chosen on DREAM's dev part.
_MIN_YES_PROBABILITY, _MAX_NO_PROBABILITY = 0.62, 0.52
_MAX_NEUTRAL = 0.5
_CERTAIN_CONTRADICTION = 0.93  # Only this supports a "No" from a passage of low relevance.
_MIN_CONTRADICTION_RELEVANCE = 0.22
# Heuristics.
_MIN_TOPIC_WEIGHT = 0.5
_MAX_NAME_UNANSWERABLE, _MAX_SCREEN_UNANSWERABLE, _MIN_SPEAKER_ENTAILMENT = 0.1, 0.35, 0.85
_MAX_SUPPORT_CANDIDATES = 2
_MIN_RESTATEMENT_RATIO, _MIN_NEXT_SENTENCE_RATIO = 0.7, 2
_PRONOUNS = {"i", "me", "my", "we", "you", "he", "him", "his", "she", "her", "it", "they", "their"}


@dataclass(frozen=True)
class Passage:
    """Sentences in order, with self-repairs applied, and the relevance of each to the question."""

    texts: Sequence[str]
    scores: np.ndarray
    before_count: int = 1
    """The number of preceding sentences that a sentence needs as context."""

    def join_window(self, index: int, after_count: int = 1) -> str:
        """Return the sentence at `index`, with its context, and `after_count` after it."""
        return " ".join(self.texts[max(index - self.before_count, 0) : index + after_count + 1])


@dataclass(frozen=True)
class Finding:
    """A verified short answer, and the indices of the passage's sentences that support it."""

    answer: str
    indices: Sequence[int]


class PassageReader:
    """Question answering on one passage. A method returns None if verification fails."""

    def __init__(self, model: ReaderModel, retriever: Retriever) -> None:
        self._model, self._retriever = model, retriever

    def find_answer(
        self, question: str, passage: Passage, previous_turn: str, *, is_choice: bool
    ) -> Finding | None:
        """Return a short answer whose content words are in `passage`, which must entail it.

        With `is_choice`, the words may come from `question` instead.
        """
        model = self._model
        prompt = self._encode_question(" ".join(passage.texts), previous_turn + question)
        unanswerable = model.compute_probability(prompt, _UNANSWERABLE)
        if unanswerable > _MAX_UNANSWERABLE:
            return None
        response = model.generate_text(prompt, _UNANSWERABLE)
        answer = response.strip(" .,")
        if answer.casefold() in ("yes", "no"):
            return self.decide_yes_no(question, passage, previous_turn)
        if not (terms := extract_terms(answer)):
            return None
        required_terms = _extract_names_and_numbers(answer)
        required_terms |= self._retriever.extract_content_terms(answer)
        if is_choice:
            required_terms -= extract_terms(question)
        min_entailment = (
            _WEAK_ENTAILMENT if unanswerable <= _CLEAR_UNANSWERABLE else _MIN_ENTAILMENT
        )
        # Entailment accepts most alternatives of a choice, and near misses of a doubtful question.
        if (is_doubtful := unanswerable > _DOUBTFUL_UNANSWERABLE) or is_choice:
            variants = {response, response.lower(), response.capitalize()}
            probability = sum(model.compute_probability(prompt, text) for text in variants)
            is_unlikely = probability < _MIN_ANSWER_PROBABILITY * (1 - unanswerable)
            if is_unlikely or (is_doubtful and not self.has_topic(question, passage)):
                min_entailment = _STRONG_ENTAILMENT
        for indices in _locate_terms(passage, terms, is_choice=is_choice):
            window = passage.join_window(indices[0], after_count=len(indices))
            if not required_terms <= extract_terms(" ".join(passage.texts[i] for i in indices)):
                continue
            if not (support := _extend_support(passage, indices, is_name=answer.istitle())):
                continue
            prompt = model.encode_prompt(
                f"Premise: {window}\n\nHypothesis: {previous_turn}{question} {answer}.\n\n"
                "Does the premise entail the hypothesis?"
            )
            if model.compute_yes_probability(prompt) >= min_entailment:
                return Finding(answer[0].upper() + answer[1:], support)
        return None

    def has_topic(self, question: str, passage: Passage) -> bool:
        """Return whether `passage` has every rare word of `question`."""
        terms, retriever = extract_terms(" ".join(passage.texts)), self._retriever
        # A word is as common as its stem, so that "whats" counts as "what".
        return all(
            term in terms or min(weight, retriever.compute_word_weight(term)) < _MIN_TOPIC_WEIGHT
            for term, weight in retriever.compute_term_weights(question).items()
        )

    def is_about_speaker(self, question: str, text: str, label: str) -> bool:
        """Return whether the answer to `question` is `label`, who says the sentence `text`."""
        prompt = self._encode_question(f"{label}: {text}", question)
        answer = self._model.generate_text(prompt, _UNANSWERABLE).strip(" .,")
        if answer.casefold() != label.casefold() and split_words(answer)[:1] != ["i"]:
            return False
        prompt = self._model.encode_prompt(
            f'Premise: {label} said, "{text}"\n\nHypothesis: {question} {label}.\n\n'
            "Does the premise entail the hypothesis?"
        )
        return self._model.compute_yes_probability(prompt) >= _MIN_SPEAKER_ENTAILMENT

    def find_own_name(self, text: str) -> str | None:
        """Return the name by which the single speaker of `text` clearly introduces themselves."""
        prompt = self._encode_question(text, "What is my name?")
        if self._model.compute_probability(prompt, _UNANSWERABLE) > _MAX_NAME_UNANSWERABLE:
            return None
        name = self._model.generate_text(prompt, _UNANSWERABLE).strip(" .,")
        return name if name.istitle() and name in text else None

    def is_answered_by_screen(self, question: str, lines: Sequence[str]) -> bool:
        """Return whether the on-screen `lines`, such as a watermark, answer `question`."""
        text = f"The text on the screen says: {', '.join(f'"{line}"' for line in lines)}."
        prompt = self._encode_question(text, question)
        unanswerable = self._model.compute_probability(prompt, _UNANSWERABLE)
        return unanswerable <= _MAX_SCREEN_UNANSWERABLE

    def decide_yes_no(self, question: str, passage: Passage, previous_turn: str) -> Finding | None:
        """Return "Yes" or "No" if question answering and entailment together support it."""
        index, text = int(passage.scores.argmax()), " ".join(passage.texts)
        # A later sentence on the same matter may overrule the best match.
        is_strong = passage.scores >= _MIN_RESTATEMENT_RATIO * passage.scores[index]
        last_index = int(np.flatnonzero(is_strong)[-1])
        window = passage.join_window(index, after_count=2)
        if last_index > index + 2:
            window = f"{window} {passage.texts[last_index]}"
        entailment, neutral, contradiction = self._classify_entailment(window, question)
        prompt = f"{text}\n\nBased on the text above, answer yes or no. {previous_turn}{question}"
        direct = self._model.compute_yes_probability(self._model.encode_prompt(prompt))
        yes_probability = (direct + entailment) / 2
        if yes_probability >= _MIN_YES_PROBABILITY:
            is_grounded = _extract_names_and_numbers(question) <= extract_terms(text)
            answer = "Yes" if is_grounded else None
        else:
            is_relevant = passage.scores[index] >= _MIN_CONTRADICTION_RELEVANCE
            is_contradicted = contradiction >= _CERTAIN_CONTRADICTION or (
                is_relevant and neutral <= _MAX_NEUTRAL and yes_probability <= _MAX_NO_PROBABILITY
            )
            answer = "No" if is_contradicted else None
        if answer is None:
            return None
        # The best match may only raise the matter, which later sentences settle.
        end = min(index + 3, len(passage.texts))
        spans = [[index], [last_index], list(range(index, min(index + 2, end)))]
        for span in dict.fromkeys(map(tuple, spans)):
            premise = " ".join(passage.texts[position] for position in span)
            if not premise.endswith("?"):
                yes, _, no = self._classify_entailment(premise, question)
                if (yes > no) == (answer == "Yes"):
                    return Finding(answer, span)
        return Finding(answer, range(index, end))

    def _encode_question(self, text: str, question: str) -> EncodedPrompt:
        return self._model.encode_prompt(
            "Read this and answer the question. If the question is unanswerable, say "
            f'"{_UNANSWERABLE}".\n\n{text}\n\n{question}'
        )

    def _classify_entailment(self, premise: str, question: str) -> tuple[float, float, float]:
        """Return the probabilities that `premise` affirms, leaves open and denies `question`."""
        prompt = self._model.encode_prompt(
            f"Premise: {premise}\n\nHypothesis: {question.rstrip('?')}.\n\nDoes the premise entail "
            f"the hypothesis?\n\nOPTIONS:\n- yes\n- {_NEUTRAL}\n- no"
        )
        yes, neutral, no = (
            self._model.compute_probability(prompt, label) for label in ("yes", _NEUTRAL, "no")
        )
        return yes, neutral, no


def _locate_terms(passage: Passage, terms: frozenset[str], *, is_choice: bool) -> list[list[int]]:
    """Return the likeliest sentences, or pairs of sentences, to contain an answer's `terms`."""
    matches = [terms & extract_terms(text) for text in passage.texts]
    max_count = max(map(len, matches))
    if not max_count and not is_choice:
        return []
    context_scores = np.convolve(np.pad(passage.scores, 1), [0.5, 1, 0.5], "valid")
    best = [int(index) for index in np.argsort(-context_scores) if len(matches[index]) == max_count]
    spans = []
    for index in best[:_MAX_SUPPORT_CANDIDATES]:
        neighbours = [other for other in (index + 1, index - 1) if 0 <= other < len(matches)]
        extensions = [other for other in neighbours if matches[other] - matches[index]]
        spans.append(sorted([index, *extensions[:1]]))
    return spans


def _extend_support(passage: Passage, indices: Sequence[int], *, is_name: bool) -> Sequence[int]:
    """Return `indices`, with the next sentence if that is the one that matches the question.

    Returns none if that sentence has no pronoun for a name, as after "This is Nora." The model
    tends to credit a speaker with whatever follows their introduction.
    """
    next_index = indices[-1] + 1
    min_score = _MIN_NEXT_SENTENCE_RATIO * max(passage.scores[index] for index in indices)
    if next_index == len(passage.texts) or passage.scores[next_index] <= min_score:
        return indices
    if is_name and _PRONOUNS.isdisjoint(split_words(passage.texts[next_index])):
        return []
    return [*indices, next_index]


def _extract_names_and_numbers(text: str) -> set[str]:
    """Return the terms of the digits in `text`, and of capitalized words after the first."""
    names = [word for word in WORD.findall(text)[1:] if word.istitle() and len(word) > 1]
    return set(extract_terms(" ".join([*names, WORD.sub(" ", text)])))
