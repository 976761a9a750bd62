"""Fit the projection from the shipped sound classifier's features to sound embeddings.

Usage: python -m harken.training.fit_sound_projection DATA_DIRECTORY OUTPUT_DIRECTORY

The fit is a partial PCA whitening, which uses no labels and has a closed form.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import torch

from harken.analysis.sound.classifier import SoundClassifier
from harken.analysis.sound.embedding import EMBEDDING_SIZE, PROJECTION_KIND, pool_segments
from harken.analysis.sound.loading import load_trained_classifier
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.runtime.weights import SHIPPED_WEIGHTS, Weights
from harken.training.sound_classifier.clips import LabelledClip, load_clips
from harken.training.sound_classifier.recipe import ClipSettings

CLIP_COUNT = 450
WHITENING_EXPONENT = 0.8  # Chosen on development clips: 0.5 recognised 2 points fewer.


def select_varied_clips(clips: Sequence[LabelledClip], count: int) -> list[LabelledClip]:
    """Return a seeded sample that has each combination of labels before any is repeated."""
    by_labels = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(clips)).tolist():
        by_labels[clips[index].labels].append(clips[index])
    return list(filter(None, chain.from_iterable(zip_longest(*by_labels.values()))))[:count]


def extract_segment_features(clip: LabelledClip, classifier: SoundClassifier) -> np.ndarray:
    """Return the features [segments, D] of the first window of `clip`."""
    samples = clip.decode_samples()[:WINDOW_SAMPLES].astype(np.float32)
    window = np.pad(samples, (0, WINDOW_SAMPLES - len(samples)))
    return pool_segments(samples, classifier.score_windows(window[None]).step_features[0])[2]


def fit_projection(features: np.ndarray) -> Weights:
    """Return the mean and the scaled principal components of `features` [N, D]."""
    mean = features.mean(0)
    _, singular_values, components = np.linalg.svd(features - mean, full_matrices=False)
    scales = (singular_values / singular_values[EMBEDDING_SIZE - 1]) ** -WHITENING_EXPONENT
    matrix = (components.T * scales)[:, :EMBEDDING_SIZE]
    tensors = {"mean": torch.from_numpy(mean), "matrix": torch.from_numpy(matrix).half()}
    return Weights(PROJECTION_KIND, {}, tensors)


if __name__ == "__main__":
    data_directory, output_directory = map(Path, sys.argv[1:])
    shipped_classifier = load_trained_classifier(SHIPPED_WEIGHTS, "cpu")
    selected = select_varied_clips(load_clips(ClipSettings(root=data_directory)), CLIP_COUNT)
    rows = [extract_segment_features(clip, shipped_classifier) for clip in selected]
    fit_projection(np.concatenate(rows)).save(output_directory)
