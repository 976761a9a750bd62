"""Enrolling a sound, and loading the prototypes of all enrolled sounds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harken.analysis.sound.classifier import SoundClassifier
from harken.analysis.sound.detection import classify_windows
from harken.analysis.sound.enrollment import store
from harken.analysis.sound.enrollment.prototypes import Prototype, average_segments
from harken.analysis.sound.labels import load_labels
from harken.analysis.spans import Span
from harken.cache import CacheEntry, get_label_cache
from harken.errors import UsageError
from harken.media import RATE, Media, SampleBuffer
from harken.records import EnrolledSound
from harken.vectors import normalize_rows

MAX_CLIP_COUNT, MAX_CLIP_SECONDS = 20, 60
# Heuristics.
_MIN_CLIP_SECONDS = 0.1
_MIN_PEAK_AMPLITUDE = 10 ** (-60 / 20)
_MAX_SIMILARITY_TO_OTHER_SOUND = 0.9
# An example's similarity to the mean of the others. Chosen on development clips (docs/results.md).
_MIN_EXAMPLE_SIMILARITY = 0.1


class Example(NamedTuple):
    """A clip of a sound, and the name of its file."""

    file_name: str
    samples: np.ndarray


class SoundRegistry:
    """The user's enrolled sounds, as the shipped classifier embeds them.

    Every call reads the data directory, so that a running server follows the command line.
    """

    def __init__(
        self, get_classifier: Callable[[], SoundClassifier], get_fingerprint: Callable[[], str]
    ) -> None:
        self._get_classifier, self._get_fingerprint = get_classifier, get_fingerprint

    def load_prototypes(self) -> list[Prototype]:
        """Return a prototype for each sound. Raise StorageError if one is unreadable."""
        return list(map(self._load_prototype, store.list_sounds()))

    def enroll_sound(
        self, name: str, examples: Sequence[Example], *, overwrite: bool
    ) -> EnrolledSound:
        """Store `examples` under `name`. Raise UsageError if they are contradictory."""
        name = store.normalize_name(name)
        name = name.casefold() if name.casefold() in load_labels() else name
        if not 1 <= len(examples) <= MAX_CLIP_COUNT:
            raise UsageError(f"Give 1 to {MAX_CLIP_COUNT} clips of {name}, not {len(examples)}.")
        if store.get_sound_path(name).exists() and not overwrite:
            raise UsageError(f"{name} is already enrolled. Pass --overwrite to replace its clips.")
        clips = [example.samples for example in examples]
        prototype = Prototype(name, self._embed_examples(clips))
        if (outlier := find_outlier(prototype)) is not None:
            raise UsageError(
                f"{examples[outlier].file_name} does not sound like the other clips of {name}. "
                "Leave it out, or mark the sound with --start and --end."
            )
        for other in self.load_prototypes():
            is_duplicate = prototype.vector @ other.vector > _MAX_SIMILARITY_TO_OTHER_SOUND
            if is_duplicate and other.name.casefold() != name.casefold():
                raise UsageError(
                    f"The clips of {name} cannot be told from those of {other.name}. "
                    f"Choose other clips, or delete {other.name}."
                )
        sound = store.save_sound(name, clips)
        get_label_cache().put({"examples": prototype.examples}, *self._get_cache_key(sound))
        return sound.create_record()

    def _load_prototype(self, sound: store.StoredSound) -> Prototype:
        def embed_clips() -> CacheEntry:
            return {"examples": self._embed_examples(sound.read_clips())}

        entry = get_label_cache().get_or_compute(embed_clips, *self._get_cache_key(sound))
        return Prototype(sound.name, entry["examples"])

    def _embed_examples(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        results = [classify_windows([clip], self._get_classifier()) for clip in clips]
        return np.stack([average_segments(result.segments) for result in results])

    def _get_cache_key(self, sound: store.StoredSound) -> tuple[str, ...]:
        return "enrolled", self._get_fingerprint(), sound.sha256


def read_example(source: Media, span: Span, file_name: str) -> Example:
    """Return `span` of `source`. Raise MediaError if it is silent, too short or too long."""
    if not source.has_audio:
        raise source.create_error("has no sound to enroll.")
    end = min(span.end, source.duration)
    if end - span.start > MAX_CLIP_SECONDS:
        raise source.create_error(
            f"is over the limit of {MAX_CLIP_SECONDS} s for an example. "
            "Mark the sound with --start and --end."
        )
    if end - span.start < _MIN_CLIP_SECONDS:
        raise source.create_error(
            f"has under {_MIN_CLIP_SECONDS} s of audio from {span.start:g} s to enroll."
        )
    samples = SampleBuffer(source.sound).read(round(span.start * RATE), round(end * RATE))
    if not samples.size or np.ptp(samples) < 2 * _MIN_PEAK_AMPLITUDE:
        raise source.create_error("is silent in the part to enroll. Choose where the sound plays.")
    return Example(file_name, samples)


def find_outlier(prototype: Prototype) -> int | None:
    """Return the index of the example that most contradicts the others, if any does."""
    examples = prototype.examples
    similarities = (examples * normalize_rows(examples.sum(0) - examples)).sum(1)
    is_consistent = len(examples) == 1 or similarities.min() >= _MIN_EXAMPLE_SIMILARITY
    return None if is_consistent else int(similarities.argmin())
