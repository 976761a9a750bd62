"""Simulated recordings: the classifier's output on mixed scenes, with synthetic transcripts."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

import torch

from harken.analysis.sound.detection import assemble_soundtrack
from harken.analysis.sound.soundtrack import Soundtrack
from harken.analysis.sound.whisper_network import TorchWhisperSoundClassifier
from harken.analysis.time_steps import STEP_SECONDS, WINDOW_STEPS
from harken.formats.tables import read_csv_rows
from harken.records import Speech
from harken.runtime.weights import SHIPPED_WEIGHTS
from harken.training.adapter.recipe import Data
from harken.training.question_templates import load_facts
from harken.training.sound_classifier.bank import SceneBank
from harken.training.sound_classifier.clips import load_clips, select_validation_clips

# All heuristic. A rate is a sampling probability.
_NO_AUDIO_RATE, _UNINTELLIGIBLE_RATE, _REAL_UTTERANCE_RATE = 0.07, 0.15, 0.3
_OFFSET_RATE, _MEAN_OFFSET_STEPS = 0.25, 900  # So that timestamps such as 7:02 occur.
_SECOND_WINDOW_RATE, _MAX_GAP_STEPS = 0.2, 300
_MIN_LABEL_SCORE, _MIN_SPEECH_SCORE, _MAX_UTTERANCE_LENGTH = 0.5, 0.4, 129


@dataclass(frozen=True)
class SimulatedRecording:
    """The analysis of a file. `soundtrack` is None if it has no audio."""

    soundtrack: Soundtrack | None
    transcript: tuple[Speech, ...] = ()
    language: str | None = None


class RecordingSampler:
    """Classifies mixed scenes once, and assembles random recordings from their scores."""

    def __init__(self, data: Data, device: torch.device) -> None:
        self._data, self.classifier = data, TorchWhisperSoundClassifier(SHIPPED_WEIGHTS, device)
        clips = load_clips(data)
        is_train = ~select_validation_clips(clips, data.valid_share)
        self._windows = [
            scores
            for shard in SceneBank(clips, self.classifier.encoder).load_shards(
                is_train, 0, data.scenes
            )
            for scores in self.classifier.compute_step_scores(shard["features"])
        ]

    @cached_property
    def _utterances(self) -> list[tuple[str, str]]:
        """The (text, language) pairs of the speech data sets."""
        utterances = []
        for directory in self._data.isolated:
            for row in read_csv_rows(self._data.root / directory / "clips.csv", ("set",)):
                text, language = row.get("transcript", ""), row.get("language", "")
                if (
                    0 < len(text) <= _MAX_UTTERANCE_LENGTH
                    and row["set"] not in self._data.leave_out
                ):
                    text = f"{text.capitalize()}." if text.isupper() else text
                    utterances.append((text, language[:2]))
        return utterances

    def sample_recording(self, rng: Random, label: str | None = None) -> SimulatedRecording:
        """Return a random recording, which contains `label` if any scene does."""
        if not label and rng.random() < _NO_AUDIO_RATE:
            return SimulatedRecording(None)
        matches = []
        if label:
            column = self.classifier.labels.index(label)
            matches = [w for w in self._windows if w[:, column].max() > _MIN_LABEL_SCORE]
        step = int(rng.expovariate(1 / _MEAN_OFFSET_STEPS)) if rng.random() < _OFFSET_RATE else 0
        windows = [(step, rng.choice(matches or self._windows))]
        if rng.random() < _SECOND_WINDOW_RATE:
            step += WINDOW_STEPS + rng.choice([0, rng.randrange(_MAX_GAP_STEPS)])
            windows.append((step, rng.choice(self._windows)))
        duration = (step + WINDOW_STEPS) * STEP_SECONDS
        soundtrack = assemble_soundtrack(self.classifier.label_set, windows, duration)
        if soundtrack.scores["speech"] < _MIN_SPEECH_SCORE or rng.random() < _UNINTELLIGIBLE_RATE:
            return SimulatedRecording(soundtrack)

        start, language = soundtrack.find_events("speech")[0].start, "en"
        facts = rng.sample(load_facts(), rng.choice([1, 1, 1, 2, 2, 3, 8]))
        texts = [fact.statement for fact in facts]
        if rng.random() < _REAL_UTTERANCE_RATE and self._utterances:
            text, language = rng.choice(self._utterances)
            texts = rng.sample([*texts[:1], text], 2) if language == "en" else [text]
        speech = (Speech(start + 3 * i, start + 3 * i + 2.5, text) for i, text in enumerate(texts))
        return SimulatedRecording(soundtrack, tuple(speech), language)
