"""Training on AudioCaps' captions without its audio, by composing scores to match each caption.

Encoding a new scene per caption would take hours. Overlaying and concatenating the classifier's
scores for existing scenes is cheap enough for every epoch. All probabilities are heuristics.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import torch
from numpy.random import Generator

from harken.analysis.sound.labels import propagate_to_ancestors
from harken.analysis.sound.soundtrack import CONFIDENT_SCORE_THRESHOLD
from harken.analysis.sound.whisper_network import TorchWhisperSoundClassifier
from harken.cache import CacheEntry
from harken.captioning.captioner import resample_scores
from harken.captioning.grounding import Claim, load_template_clauses, parse_claims, parse_phases
from harken.errors import FormatError
from harken.formats.captions import read_captions
from harken.runtime.weights import SHIPPED_WEIGHTS
from harken.training.captioner.datasets import CaptionDataset, get_or_compute_scores
from harken.training.captioner.recipe import Data, Recipe
from harken.training.sound_classifier.bank import SceneBank, make_file_key
from harken.training.sound_classifier.clips import load_clips, select_validation_clips
from harken.training.sound_classifier.recipe import Model
from harken.training.sound_classifier.targets import (
    TargetBuilder,
    TeacherScores,
    build_implication_matrix,
)
from harken.training.splits import read_test_video_ids

type _Phases = Sequence[Sequence[Claim]]
_MAX_REFERENCES = 5  # As in AudioCaps' validation and test splits.
_CONJUNCTIONS = ["and", "and", "as", "while", "and then"]
# Heuristics.
_RARE_CLAIM_COUNT = 60  # A label with fewer claims in the training captions is rare.
_PRESENT_TARGET_THRESHOLD = 0.5
_MIN_SCENES_PER_LABEL = 60
_CANDIDATE_COUNT = 128


@dataclass(frozen=True)
class ScenePool:
    """The classifier's `step_scores` [scenes, L, labels] and its `targets` [scenes, labels]."""

    labels: list[str]
    step_scores: np.ndarray
    targets: np.ndarray


class SceneComposer:
    """Composes scores from `pool`. `is_noisy` simulates errors on unfamiliar recordings."""

    def __init__(self, pool: ScenePool, *, is_noisy: bool) -> None:
        self.pool, self._is_noisy = pool, is_noisy
        self.columns = {name: column for column, name in enumerate(pool.labels)}
        self._implies = build_implication_matrix(pool.labels)
        self._is_present, peaks = pool.targets > _PRESENT_TARGET_THRESHOLD, pool.step_scores.max(1)
        self._counts = self._is_present.sum(0)
        # Clip labels are incomplete, so a confident detection is probably present too.
        is_confident = peaks > CONFIDENT_SCORE_THRESHOLD
        self._presence = np.maximum(self._is_present, 0.6 * is_confident, dtype=np.float32)
        # A label with few scenes also uses the next highest-scoring ones.
        ranking = np.argsort(-(pool.targets + peaks / 2), axis=0)
        counts = np.maximum(self._counts, _MIN_SCENES_PER_LABEL if is_noisy else 1)
        self._scenes_by_label = [ranking[:count, column] for column, count in enumerate(counts)]

    def can_compose(self, phases: _Phases) -> bool:
        """Return whether the pool has a recording for every claim."""
        claims = (claim for phase in phases for claim in phase)
        return all(any(self._counts[self.columns[n]] for n in claim.labels) for claim in claims)

    def compose_scores(self, captions: Sequence[_Phases], rng: Generator) -> np.ndarray:
        """Return step scores [B, L, labels] that match the parsed `captions`."""
        scenes = np.stack([self._compose_scene(phases, rng) for phases in captions])
        return propagate_to_ancestors(self.pool.labels, scenes)

    def _compose_scene(self, phases: _Phases, rng: Generator) -> np.ndarray:
        # Annotators often write "and" for a sequence, and sometimes "then" for an overlap.
        if rng.random() < (0.3 if len(phases) == 1 else 0.1):
            claims = [claim for phase in phases for claim in phase]
            phases = [[claim] for claim in claims] if len(phases) == 1 else [claims]
        scene = np.zeros(self.pool.step_scores.shape[1:], np.float32)
        boundaries = np.cumsum([0, *rng.uniform(0.3, 1, len(phases))])
        boundaries *= len(scene) / boundaries[-1]
        for phase, start, end in zip(phases, boundaries, boundaries[1:], strict=False):
            steps = scene[max(int(start - rng.random()), 0) : int(end) + 1]
            for source in self._sample_sources(phase, rng):
                np.maximum(steps, resample_scores(source, len(steps)), out=steps)
        return scene

    def _sample_sources(self, phase: Sequence[Claim], rng: Generator) -> Iterator[np.ndarray]:
        """Yield the scores of scenes that together contain the claimed labels, and few others."""
        is_faint = {self._sample_column(claim, rng): claim.is_faint for claim in phase}
        columns = list(is_faint)
        is_claimed = self._implies[columns].max(0)
        # Descendants of a claimed label are neutral. Several claimed labels make a real mixture.
        weights = np.where(is_claimed | self._implies[:, columns].any(1), 0, -1).astype(np.float32)
        weights[columns] = 0.7
        is_covered = np.zeros_like(is_claimed)
        for column in sorted(columns, key=self._counts.__getitem__):
            if not is_covered[column]:
                scenes = self._scenes_by_label[column]
                candidates = scenes[rng.integers(len(scenes), size=_CANDIDATE_COUNT)]
                noise = rng.gumbel(0, 0.45, _CANDIDATE_COUNT)
                selected = candidates[np.argmax(self._presence[candidates] @ weights + noise)]
                is_covered |= self._is_present[selected]
                source = self.pool.step_scores[selected].astype(np.float32)
                source *= _sample_gains(source.max(0), is_claimed, rng) if self._is_noisy else 1
                yield source * (rng.uniform(0.4, 1) if is_faint[column] else 1)

    def _sample_column(self, claim: Claim, rng: Generator) -> int:
        columns = [self.columns[name] for name in claim.labels]
        column = max(columns, key=lambda column: self._counts[column] * rng.random())
        if self._is_noisy and rng.random() < 0.1:
            # The classifier often detects only an ancestor, such as "animal" for a goat.
            return int(rng.choice(np.flatnonzero(self._implies[column])))
        return column


def compose_datasets(root: Path, recipe: Recipe, device: torch.device) -> list[CaptionDataset]:
    """Return a noisy training set and a clean, disjoint validation set, or raise FormatError."""
    data, rng = recipe.data, Random(recipe.train.seed)
    clips, validation_clips = (read_audiocaps(root, s, data.test_tables) for s in ("train", "val"))
    training_pool, validation_pool = _load_pools(data, recipe.model.steps, device)
    captions = [text for texts in clips for text in texts if is_detectable(text)]
    claims = (claim for text in captions for claim in parse_claims(text))
    counts = Counter(claim.labels[0] for claim in claims if len(claim.labels) == 1)
    rare_labels = [name for name in training_pool.labels if counts[name] < _RARE_CLAIM_COUNT]
    templates = list(_generate_template_captions(counts, data.plain_captions, rng))
    # Template captions get no references: they all agree, which would inflate rewards tenfold.
    references = _sample_references(captions, rng) + [[] for _ in templates]
    validation_composer = SceneComposer(validation_pool, is_noisy=False)
    validation = {
        text: list(texts)
        for texts in validation_clips
        for text in texts[:2]
        if is_detectable(text) and validation_composer.can_compose(parse_phases(text))
    }
    if not captions or not validation:
        raise FormatError(f"Too few captions in {root} name sounds that its recordings contain.")

    def make_dataset(
        composer: SceneComposer, texts: list[str], references: list[list[str]]
    ) -> CaptionDataset:
        phases = list(map(parse_phases, texts))

        def get_scores(batch: np.ndarray, rng: Generator) -> np.ndarray:
            return composer.compose_scores([phases[index] for index in batch], rng)

        return CaptionDataset(training_pool.labels, texts, references, get_scores, rare_labels)

    return [
        make_dataset(SceneComposer(training_pool, is_noisy=True), captions + templates, references),
        make_dataset(validation_composer, list(validation), list(validation.values())),
    ]


def read_audiocaps(root: Path, split: str, test_tables: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the captions of each clip whose video is in none of `test_tables`."""
    test_ids = read_test_video_ids(root, test_tables)
    entries = read_captions(root / "captions" / "audiocaps" / f"{split}.csv", "references")
    return [entry.texts for entry in entries if entry.id not in test_ids]


def is_detectable(caption: str) -> bool:
    """Return whether every clause has a label. Other captions would train hallucination."""
    claims = parse_claims(caption)
    return bool(claims) and all(claim.labels for claim in claims)


def _generate_template_captions(counts: Counter[str], target: int, rng: Random) -> Iterator[str]:
    """Yield up to `target` captions for each label that AudioCaps lacks, such as instruments."""
    clauses = load_template_clauses()
    weights = [counts[name] + target / 4 for name in clauses]
    for name, clause in clauses.items():
        for _ in range(max(target - counts[name] // 2, 0)):
            other_clause = rng.choices(list(clauses.values()), weights)[0]
            first, second = rng.sample([clause, other_clause], 2)
            is_single = other_clause == clause or rng.random() < 0.4
            yield clause if is_single else f"{first} {rng.choice(_CONJUNCTIONS)} {second}"


def _sample_references(captions: Sequence[str], rng: Random) -> list[list[str]]:
    """Return each caption with others of the same claims, as a training clip has only one."""
    parsed = map(parse_phases, captions)
    keys = [tuple(frozenset(c.labels for c in phase) for phase in phases) for phases in parsed]
    groups = defaultdict(list)
    for key, caption in zip(keys, captions, strict=True):
        groups[key].append(caption)
    return [
        [caption, *rng.sample(groups[key], min(len(groups[key]), _MAX_REFERENCES) - 1)]
        for key, caption in zip(keys, captions, strict=True)
    ]


def _sample_gains(peaks: np.ndarray, is_claimed: np.ndarray, rng: Generator) -> np.ndarray:
    """Return gains [labels] that perturb all odds and attenuate the claimed labels."""
    odds = np.exp(rng.normal(rng.normal(0.1, 0.3), 0.6, len(peaks)))
    attenuation = is_claimed * rng.random() * rng.uniform(0, 0.8, len(peaks))
    return odds / (1 - peaks + peaks * odds) * (1 - attenuation)


def _load_pools(data: Data, step_count: int, device: torch.device) -> list[ScenePool]:
    """Return the shipped classifier's training scenes and its validation scenes."""
    clips, classifier = load_clips(data), TorchWhisperSoundClassifier(SHIPPED_WEIGHTS, device)
    is_validation = select_validation_clips(clips, data.valid_share)
    bank, labels = SceneBank(clips, classifier.encoder), classifier.labels

    def classify_scenes(clip_mask: np.ndarray, seed: int, *counts: int) -> CacheEntry:
        logging.getLogger("harken").info("Classifying %d scenes.", sum(counts))
        builder = TargetBuilder(labels, clips, TeacherScores.from_settings(data, clips), Model())
        scores, targets, shards = [], [], bank.load_shards(clip_mask, seed, *counts)
        while shards:
            shard = shards.pop()  # Dropping the reference releases its memory map.
            for batch in shard["features"].split(20):
                windows = classifier.compute_step_scores(batch)
                scores += [resample_scores(window, step_count) for window in windows]
            rows = range(len(shard["features"]))
            targets += [builder.compute_targets(shard, row)[0].max(0) for row in rows]
        return {"step_scores": np.stack(scores), "targets": np.stack(targets)}

    def load_pool(clip_mask: np.ndarray, *options: int) -> ScenePool:
        key = bank.cache_key, make_file_key(SHIPPED_WEIGHTS / "ear.safetensors"), data.soft_labels
        compute = partial(classify_scenes, clip_mask, *options)
        entry = get_or_compute_scores(compute, key, step_count, clip_mask.tobytes(), options)
        return ScenePool(labels, **entry)

    return [
        load_pool(~is_validation, 0, data.scenes, data.rough_scenes),
        load_pool(is_validation, 1, data.valid_scenes, data.valid_scenes),
    ]
