"""From the tagger's probabilities to the character spans that are safe to delete."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from harken.correction.constraints import DeletionChecker
from harken.correction.syntax import Lexicon, Sentence
from harken.correction.tagger import Tagger
from harken.correction.tokens import (
    CONJUNCTIONS,
    DANGLING_WORDS,
    PAUSE,
    WORD_PATTERN,
    Tokens,
    strip_pauses,
    tokenize_caption,
)
from harken.runs import find_runs

type Span = tuple[int, int]

MAX_SENTENCE_WORD_COUNT = 1000  # Heuristic: a longer sentence is not a caption, and is skipped.
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?\u2026])(?=\s)|(?=[\r\n\t])")
_SENTENCE_FRAGMENT = re.compile(r"(?i) +(and|then|and then|followed by)( (a|an|the))?\.?")
_SEPARATORS = ",;:-\u2013\u2014 \u00a0\u202f\u2009\u200b"
# Punctuation that a final deletion leaves behind: "a dog barks, and a," and "a dog barks and a...".
_TRAILING_PUNCTUATION = re.compile(r"\s*[,;:\u2013\u2014-]+(?=\W*$)|\.+(?=\.\W*$)")
_DECISION_THRESHOLD = 0.5  # The decision boundary of the tagger's sigmoid.
# Lower thresholds for ranges whose structure is evidence in itself. Chosen on the development half
# of the systems' outputs (`captions.correction_sample`) and on people's training captions.
_LOW_THRESHOLD, _MIN_THRESHOLD = 0.03, 0.001


class Corrector:
    """The tagger and the checks on its output. It is immutable, and so thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.tagger = Tagger(directory)
        self._vocabulary = self.tagger.vocabulary
        self._lexicon = Lexicon(self._vocabulary)

    def find_deletion_spans(self, captions: Sequence[str]) -> list[list[Span]]:
        """Return the (start, end) character ranges to delete from each caption."""
        sentences = {
            caption: [
                (text, self._tokenize_sentence(text)) for text in _SENTENCE_BOUNDARY.split(caption)
            ]
            for caption in captions
        }
        retained = self._select_tokens([t for pairs in sentences.values() for _, t in pairs])
        spans: dict[str, list[Span]] = {caption: [] for caption in sentences}
        for caption, pairs in sentences.items():
            offset, previous = 0, ""
            for sentence, tokens in pairs:
                if previous and self._is_redundant_sentence(sentence, tokens, previous):
                    spans[caption].append((offset, offset + len(sentence)))
                elif len(tokens) > MAX_SENTENCE_WORD_COUNT:
                    logging.getLogger("harken").warning(
                        f"The sentence that starts {sentence.strip()[:40]!r} was not corrected: "
                        f"it has {len(tokens)} words, and the limit is {MAX_SENTENCE_WORD_COUNT}."
                    )
                elif tokens in retained and not _has_final_letter_a(sentence):
                    mask = [index not in retained[tokens] for index in range(len(tokens))]
                    spans[caption] += _find_character_spans(sentence, mask, offset)
                offset, previous = offset + len(sentence), sentence if tokens else ""
        return [spans[caption] for caption in captions]

    def _tokenize_sentence(self, sentence: str) -> Tokens:
        return self._lexicon.complete_final_word(tokenize_caption(sentence))

    def _select_tokens(self, sentences: Sequence[Tokens]) -> dict[Tokens, set[int]]:
        """Return the retained token indices of each sentence that changes, at a fixed point."""
        retained: dict[Tokens, set[int]] = {}
        queue = {s: list(range(len(s))) for s in dict.fromkeys(sentences) if self._is_candidate(s)}
        while queue:
            batch = [[tokens[i] for i in indices] for tokens, indices in queue.items()]
            predictions = self.tagger.predict_deletion_probabilities(batch)
            results, queue = zip(queue.items(), batch, predictions, strict=True), {}
            for (tokens, indices), remaining, probabilities in results:
                is_truncated = tokens[-1].lstrip(PAUSE) in DANGLING_WORDS
                if ranges := self._decode_ranges(remaining, probabilities, is_truncated):
                    for start, end in ranges:
                        del indices[start:end]
                    retained[tokens] = set(indices)
                    if self._is_candidate([tokens[i] for i in indices]):
                        queue[tokens] = indices
        # Deletions that leave the ending incomplete do not repair the sentence.
        return {
            tokens: indices
            for tokens, indices in retained.items()
            if not Sentence([tokens[i] for i in sorted(indices)], self._lexicon).is_incomplete()
        }

    def _is_candidate(self, tokens: Sequence[str]) -> bool:
        """Return whether `tokens` is English with a repetition or a possibly incomplete ending."""
        if not 1 < len(tokens) <= MAX_SENTENCE_WORD_COUNT:
            return False
        words = strip_pauses(tokens)
        stems, bigrams = self._vocabulary.get_content_stems(words), list(pairwise(words))
        has_repeat = len(set(stems)) < len(stems) or len(set(bigrams)) < len(bigrams)
        has_error = has_repeat or words[-1] in DANGLING_WORDS or any(a == b for a, b in bigrams)
        return has_error and self._is_english(words)

    def _is_english(self, words: Tokens) -> bool:
        """Return whether over half of the distinct `words` are in the vocabulary."""
        return 2 * sum(word in self._vocabulary.stems for word in set(words)) > len(set(words))

    def _is_redundant_sentence(self, sentence: str, tokens: Tokens, previous: str) -> bool:
        """Detect "A dog barks. [A dog barks.] [And a]", since the tagger reads single sentences."""
        is_copy = len(tokens) > 2 and sentence[0] == " " and sentence.strip() == previous.strip()
        is_redundant = is_copy or _SENTENCE_FRAGMENT.fullmatch(sentence) is not None
        return is_redundant and self._is_english(strip_pauses(tokenize_caption(previous)))

    def _decode_ranges(
        self, tokens: list[str], probabilities: np.ndarray, is_truncated: bool
    ) -> list[Span]:
        """Return the ranges of `tokens` to delete, last first. The first word is kept.

        `is_truncated` is whether the sentence's original ending could be incomplete.
        """
        max_probability = probabilities.max()
        for threshold in _DECISION_THRESHOLD, _LOW_THRESHOLD, _MIN_THRESHOLD:
            if max_probability <= threshold:
                continue
            ranges: list[Span] = []
            remaining, limit = list(tokens), len(tokens)
            for run in reversed(find_runs(probabilities > threshold)):
                checker = DeletionChecker(remaining, self._lexicon)
                starts, ends = map(checker.find_nearby_indices, run)
                candidates = _rank_ranges(probabilities[:limit], starts, ends, threshold)
                for start, end, mean in candidates:
                    if span := _select_range(checker, start, end, mean, is_truncated):
                        ranges.append(span)
                        del remaining[slice(*span)]
                        limit = span[0]
                        break
            if ranges:
                return ranges
        return []


def _select_range(
    checker: DeletionChecker, start: int, end: int, mean: float, is_truncated: bool
) -> Span | None:
    """Return the range to delete for a candidate with this `mean` probability, or None."""
    is_confident = mean > _DECISION_THRESHOLD or (
        mean > _LOW_THRESHOLD and checker.is_evident_ending(start, end)
    )
    is_probable = (
        is_confident
        or checker.is_evident_repetition(start, end)
        or (mean > _LOW_THRESHOLD and checker.is_restated_predicate(start, end))
    )
    if not checker.is_recognized(start, end):
        return None
    if not is_probable:
        return checker.find_repeated_head(end)
    is_ending = is_confident and is_truncated and checker.can_delete_ending(start, end)
    if is_ending or checker.can_delete_repetition(start, end):
        return start, end
    return checker.find_list_copy(start, end) or checker.find_repeated_head(end)


def _rank_ranges(
    probabilities: np.ndarray, starts: set[int], ends: set[int], threshold: float
) -> Iterator[tuple[int, int, float]]:
    """Yield (start, end, mean probability), by descending sum of probability above `threshold`."""
    sums = [0.0, *probabilities.cumsum().tolist()]
    scores = [
        (sums[end] - sums[start] - threshold * (end - start), start, end)
        for start, end in product(starts, ends)
        if start < end < len(sums)
    ]
    for score, start, end in sorted(scores, reverse=True):
        if score > 0:
            yield start, end, (sums[end] - sums[start]) / (end - start)


def _has_final_letter_a(sentence: str) -> bool:
    """Return whether the last word is a letter and not an article, as in "a piano plays an A"."""
    words = sentence.rstrip(" .!?").rsplit(maxsplit=2)[-2:]
    return words[-1] == "A" and words[0].islower() and words[0] not in CONJUNCTIONS


def _find_character_spans(sentence: str, mask: Sequence[bool], offset: int) -> Iterator[Span]:
    """Yield the span of each run of masked words and its preceding separators, plus `offset`.

    A span that would include a bracket, a quotation mark or another symbol is skipped.
    """
    words = list(WORD_PATTERN.finditer(sentence))
    for first, stop in find_runs(mask):
        word_start, end = words[first].start(), words[stop - 1].end()
        start = len(sentence[:word_start].rstrip(_SEPARATORS))
        if start == word_start or WORD_PATTERN.sub("", sentence[word_start:end]).strip(_SEPARATORS):
            continue
        if stop == len(words) and (punctuation := _TRAILING_PUNCTUATION.match(sentence, end)):
            end = punctuation.end()
        yield offset + start, offset + end


def delete_spans(text: str, spans: Sequence[Span], as_diff: bool = False) -> str:
    """Return `text` without the sorted `spans` or, with `as_diff`, with each one as `[-span-]`."""
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], f"[-{text[start:end]}-]" if as_diff else ""]
        position = end
    return "".join([*parts, text[position:]])
