"""Transcription of a batch of packed windows, with retries for the speech that Whisper skips."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from statistics import mode
from typing import NamedTuple

import numpy as np

from harken.analysis.speech.activity import FRAME_SECONDS, compute_running_max, count_frames
from harken.analysis.speech.alignment import AlignedWord, align_words
from harken.analysis.speech.confidence import PassageEvidence, collect_evidence
from harken.analysis.speech.decoding import Hypothesis, decode_batch
from harken.analysis.speech.languages import (
    compute_probability,
    identify_passages,
    list_candidates,
    score_candidate,
    select_languages,
)
from harken.analysis.speech.options import SpeechOptions
from harken.analysis.speech.packing import Window
from harken.analysis.speech.segments import TimedText, build_segments
from harken.analysis.speech.vocabulary import Vocabulary
from harken.analysis.speech.whisper import ENCODER_FRAME_SAMPLES, Whisper, convert_mask
from harken.errors import UsageError
from harken.records import INDISTINCT_SPEECH, Speech
from harken.runs import find_runs

MAX_BATCH_SIZE = 12  # Heuristic. Each row of Whisper-small takes about 90 MB.
# Heuristics. Speech was skipped if enough frames, away from any word, are this probable.
_MIN_SKIPPED_PROBABILITY, _WORD_MARGIN_FRAMES = 0.8, count_frames(0.2)
_MIN_SKIPPED_FRAMES, _MIN_INDISTINCT_FRAMES = count_frames(0.25), count_frames(0.8)
_MIN_UNTRANSLATED_FRAMES = count_frames(1.5)  # A translation's words follow the speech loosely.
_MIN_HALVED_FRAMES = count_frames(12)
_MAX_ATTEMPTS, _MIN_CLIP_FRAMES = 4, count_frames(0.2)  # A shorter clip is the edge of a word.
# Heuristics. Text that no one could say in its time continues a sentence by invention.
_MAX_WORDS_PER_SECOND, _MAX_UNTIMED_WORD_COUNT = 11, 3
_ENCODING_FRACTION = 0.8  # Of a batch's time, for progress reports.


class _Task(NamedTuple):
    window: Window
    attempt: int = 1
    has_one_language: bool = False


@dataclass(eq=False)
class _Candidate:
    """A task's decoding in one language."""

    task: _Task
    language: str
    language_probability: float
    evidence: list[PassageEvidence]
    hypothesis: Hypothesis


class Transcriber:
    """The Whisper `name`, with its encoder on `device`. Raises ModelError if it cannot load."""

    def __init__(self, name: str, device: str) -> None:
        self._name, self._whisper = name, Whisper(name, device)
        self._vocabulary = Vocabulary(self._whisper.metadata_directory, self._whisper.config)

    def transcribe_windows(
        self,
        windows: Sequence[Window],
        options: SpeechOptions,
        language_counts: Counter[str],
        on_progress: Callable[[float], None],
    ) -> list[Speech]:
        """Return the segments of `windows`, including those with the text INDISTINCT_SPEECH.

        `language_counts` has the file's speech frames so far by language, and is updated.
        `on_progress(fraction)` may raise. Raises UsageError if the model lacks `options.language`.
        """
        if options.language and options.language not in self._vocabulary.language_tokens:
            raise UsageError(f"The speech model {self._name} has no language {options.language}.")
        queue, words, encoded_count = deque(map(_Task, windows)), [], 0

        def report_progress() -> None:
            on_progress(_ENCODING_FRACTION * min(encoded_count / len(windows), 1))

        while queue:
            batch: list[_Candidate] = []
            while queue and len(batch) < MAX_BATCH_SIZE:
                report_progress()
                for result in self._encode_task(queue.popleft(), options, language_counts):
                    if isinstance(result, _Task):
                        queue.appendleft(result)
                    else:
                        batch.append(result)
                encoded_count += 1
            if batch:
                hypotheses = [item.hypothesis for item in batch]
                decode_batch(self._whisper, self._vocabulary, hypotheses, report_progress)
            for _, group in groupby(batch, lambda item: id(item.task)):
                item, *others = group
                if others:
                    best = max(item, *others, key=self._score_candidate)
                    speech_count = _count_speech_frames(item.task.window, item.evidence)
                    language_counts[item.language] -= speech_count
                    language_counts[best.language] += speech_count
                    item = best
                new_words, retries = self._read_hypothesis(item, translate=options.translate)
                words += new_words
                queue += retries
        return build_segments(words)

    def _encode_task(
        self, task: _Task, options: SpeechOptions, language_counts: Counter[str]
    ) -> Iterator[_Task | _Candidate]:
        """Yield candidates to decode, or a task for each language, or nothing if not speech."""
        window, vocabulary = task.window, self._vocabulary
        memory = self._whisper.encode_samples(window.normalize_samples())
        log_probabilities, no_speech = identify_passages(self._whisper, vocabulary, window, memory)
        evidence = [
            collect_evidence(window, passage, probability)._replace(is_retry=task.attempt > 1)
            for passage, probability in zip(window.passages, no_speech[1:], strict=True)
        ]
        is_selected = [item.may_be_speech for item in evidence]
        if not (passages := list(compress(window.passages, is_selected))):
            return
        codes = list(vocabulary.language_tokens)
        if options.language:
            candidates = {options.language: 1.0}
        else:
            sizes = [int(window.is_speech[passage].sum()) for passage in passages]
            rows = log_probabilities[1:][is_selected]
            languages = select_languages(rows, sizes, codes, language_counts)
            if len(set(languages)) > 1 and not task.has_one_language:
                for code in dict.fromkeys(languages):
                    mask = window.build_mask(compress(passages, map(code.__eq__, languages)))
                    yield _Task(window.select_frames(mask), task.attempt, has_one_language=True)
                return
            language = languages[0]
            if all(is_selected) or len(set(languages)) > 1:  # The whole window is more reliable.
                rows = log_probabilities[:1]
                (language,) = select_languages(rows, [sum(sizes)], codes, language_counts)
            probabilities = dict(zip(codes, np.exp(log_probabilities[0]).tolist(), strict=True))
            is_new = not language_counts[language] and not options.translate
            is_compared = is_new and any(item.is_surely_speech for item in evidence)
            candidates = {
                code: compute_probability(probabilities, code)
                for code in (
                    list_candidates(probabilities, language) if is_compared else [language]
                )
            }
            language_counts[language] += sum(sizes)
            evidence = [e._replace(language_probability=candidates[language]) for e in evidence]
        for code, probability in candidates.items():
            hypothesis = Hypothesis(
                memory,
                window.samples.size // ENCODER_FRAME_SAMPLES,
                convert_mask(window.build_mask(passages)),
                vocabulary.build_prompt(code, options.hotwords, translate=options.translate),
                vocabulary.get_suppressed_tokens("en" if options.translate else code),
            )
            yield _Candidate(task, code, probability, evidence, hypothesis)

    def _score_candidate(self, item: _Candidate) -> float:
        groups = self._vocabulary.group_words(item.hypothesis.tokens, item.language)
        text = "".join(group.text.strip() for group in groups)
        log_probabilities = item.hypothesis.log_probabilities
        return score_candidate(item.language, item.language_probability, text, log_probabilities)

    def _read_hypothesis(
        self, item: _Candidate, *, translate: bool
    ) -> tuple[list[TimedText], list[_Task]]:
        """Return the reliable words, and retries or INDISTINCT_SPEECH for the remaining speech."""
        window, hypothesis = item.task.window, item.hypothesis
        groups = self._vocabulary.group_words(
            hypothesis.tokens, "en" if translate else item.language
        )
        if not hypothesis.is_complete:
            groups = groups[:-1]  # The last word may be truncated.
        pieces = hypothesis.list_piece_indices(self._vocabulary.first_timestamp_token)
        aligned_words = align_words(window, hypothesis, groups)
        words = [
            word
            for _, piece in groupby(aligned_words, lambda word: pieces[word.first_token_index])
            for word in _select_reliable_words(window, item.evidence, list(piece))
        ]
        texts = [
            TimedText(
                *window.get_times(word.start, word.end),
                word.text,
                item.language,
                word.log_probabilities,
                item.evidence[index].no_speech_probability,
            )
            for word, index in zip(words, _find_passage_indices(window, words), strict=True)
        ]
        is_translated = translate and item.language != "en"
        min_frames = _MIN_UNTRANSLATED_FRAMES if is_translated else _MIN_SKIPPED_FRAMES
        has_failed = item.task.attempt > 1 and not words  # A retry that finds words has progressed.
        is_retried = (e.is_surely_speech if has_failed else e.may_be_speech for e in item.evidence)
        passages = compress(window.passages, is_retried)
        gaps = _find_skipped_speech(window, passages, words, min_frames)
        if retries := _plan_retries(item.task, gaps):
            return texts, retries
        passages = compress(window.passages, (e.is_surely_speech for e in item.evidence))
        min_frames = max(min_frames, _MIN_INDISTINCT_FRAMES)
        for gap in _find_skipped_speech(window, passages, words, min_frames):
            for start, end in find_runs(window.is_speech & window.build_mask([gap])):
                texts.append(TimedText(*window.get_times(start, end), INDISTINCT_SPEECH, None))
        return texts, []


def _find_passage_indices(window: Window, words: Sequence[AlignedWord]) -> list[int]:
    centres = [(word.start + word.end) // 2 for word in words]
    return np.searchsorted([passage.stop for passage in window.passages], centres, "right").tolist()


def _count_speech_frames(window: Window, evidence: Sequence[PassageEvidence]) -> int:
    """Return the number of speech frames in the passages that are worth decoding."""
    passages = compress(window.passages, (item.may_be_speech for item in evidence))
    return int(window.is_speech[window.build_mask(passages)].sum())


def _select_reliable_words(
    window: Window, evidence: Sequence[PassageEvidence], piece: Sequence[AlignedWord]
) -> list[AlignedWord]:
    """Return the words of `piece` that lie in speech, or none if the piece is unreliable."""
    indices = _find_passage_indices(window, piece)
    log_probabilities = [value for word in piece for value in word.log_probabilities]
    seconds = FRAME_SECONDS * sum(word.end - word.start for word in piece)
    is_too_fast = len(piece) > max(_MAX_WORDS_PER_SECOND * seconds, _MAX_UNTIMED_WORD_COUNT)
    if is_too_fast or not evidence[mode(indices)].supports_tokens(log_probabilities):
        return []
    return list(compress(piece, (evidence[index].may_be_speech for index in indices)))


def _find_skipped_speech(
    window: Window, passages: Iterable[slice], words: Sequence[AlignedWord], min_frames: int
) -> list[slice]:
    """Return the parts of `passages` between `words` that have `min_frames` of clear speech."""
    is_covered = window.build_mask(slice(word.start, word.end) for word in words)
    is_near_word = compute_running_max(is_covered, _WORD_MARGIN_FRAMES)
    is_skipped = (
        (window.probabilities >= _MIN_SKIPPED_PROBABILITY) & window.is_speech & ~is_near_word
    )
    gaps = (slice(*run) for run in find_runs(window.build_mask(passages) & ~is_covered))
    return [gap for gap in gaps if is_skipped[gap].sum() >= min_frames]


def _plan_retries(task: _Task, gaps: Sequence[slice]) -> list[_Task]:
    """Return tasks for `gaps`: together at first, and then one for each passage or half.

    Each has less speech than `task`, because the same input would give the same result.
    """
    if not gaps or task.attempt >= _MAX_ATTEMPTS:
        return []
    remainder = task.window.select_frames(task.window.build_mask(gaps))
    clips = (
        clip for clip in remainder.clips if remainder.is_speech[clip].sum() >= _MIN_CLIP_FRAMES
    )
    if not (mask := remainder.build_mask(clips)).any():
        return []
    remainder, speech_count = remainder.select_frames(mask), task.window.is_speech.sum()
    is_unchanged, parts = remainder.is_speech.sum() == speech_count, [slice(None)]
    if is_unchanged or task.attempt > 1:
        parts = remainder.passages
    if is_unchanged and len(parts) == 1:
        parts = _halve_window(remainder) if len(remainder.frames) >= _MIN_HALVED_FRAMES else []
    return [
        _Task(remainder.select_frames(remainder.build_mask([part])), task.attempt + 1)
        for part in parts
    ]


def _halve_window(window: Window) -> list[slice]:
    """Return two parts that meet at the quietest frame of the middle third."""
    third = len(window.frames) // 3
    levels = compute_running_max(window.samples[third:-third].std(1), 1)
    cut = third + int(levels.argmin())
    return [slice(cut), slice(cut, None)]
