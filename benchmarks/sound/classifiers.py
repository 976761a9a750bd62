"""The classifiers that a sound benchmark compares: Harken's, trained ones and the teachers."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harken.analysis.sound.classifier import SoundClassifier, WindowOutputs
from harken.analysis.sound.labels import load_labels
from harken.analysis.sound.loading import load_sound_classifier
from harken.analysis.time_steps import WINDOW_STEPS
from harken.environment import ONNX_DEVICE

TEACHER_NAMES = ("mn04_as", "yamnet")


class TeacherClassifier(SoundClassifier):
    """A teacher's scores for the built-in labels, constant throughout each window."""

    def __init__(self, name: str, directory: Path) -> None:
        import torch

        from harken.analysis.sound.encoder_network import PowerSpectrogram, map_class_scores
        from harken.training.sound_encoder.teachers import (
            YAMNET_HOP_FRAMES,
            StepTeacher,
            WindowTeacher,
        )
        from harken.training.sound_encoder.vocabulary import read_vocabulary

        super().__init__(list(load_labels()))
        vocabulary = read_vocabulary(directory / "class_labels_indices.csv")
        class_mask = torch.from_numpy(vocabulary.class_mask[: len(self.labels)])
        device, spectrogram = torch.device("cpu"), PowerSpectrogram()
        window_teacher = WindowTeacher(directory / "mn04_as.onnx", device)
        step_teacher = StepTeacher(directory / "yamnet.tflite", vocabulary.classes, device)

        def score_labels(windows: np.ndarray) -> np.ndarray:
            power = spectrogram(torch.from_numpy(windows))
            if name == "mn04_as":
                scores = window_teacher.score_classes(power)[0].sigmoid()
            else:
                # The mean leaves out the patches that are only padding.
                patch_scores = step_teacher.score_patches(power) * step_teacher.has_class
                is_audio = (
                    power.amax(2)[:, ::YAMNET_HOP_FRAMES][:, : patch_scores.shape[1], None] > 0
                )
                scores = (patch_scores * is_audio).sum(1) / is_audio.sum(1).clamp(min=1)
            return map_class_scores(scores, class_mask, 0).numpy()

        self._score_labels = score_labels

    def score_windows(self, windows: np.ndarray) -> WindowOutputs:
        """Return the outputs for `windows` [B, samples]. Step features repeat the step scores."""
        scores = self._score_labels(windows)
        step_scores = scores[:, None].repeat(WINDOW_STEPS, 1)
        return WindowOutputs(step_scores, scores, step_scores)


def add_classifier_options(parser: argparse.ArgumentParser) -> None:
    """Add --ear and --teachers."""
    ear_help = "directories of trained classifiers to test in place of the shipped one"
    parser.add_argument("--ear", nargs="*", default=[None], help=ear_help)
    parser.add_argument("--teachers", type=Path, help="also test the teachers in this directory")


def load_classifiers(args: argparse.Namespace) -> Iterator[tuple[str, SoundClassifier]]:
    """Yield the name and the model of each classifier that the options select."""
    for directory in args.ear:
        yield directory or "shipped", load_sound_classifier(directory, ONNX_DEVICE)
    for name in TEACHER_NAMES if args.teachers else ():
        yield name, TeacherClassifier(name, args.teachers)
