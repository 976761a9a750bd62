import os

import numpy as np
import torch

import harken
from harken.analysis.sound.labels import load_labels
from harken.cache import DiskCache
from harken.media import RATE
from harken.training.sound_classifier import bank
from harken.training.sound_classifier.clips import (
    load_label_sources,
    read_public_clips,
    select_validation_clips,
)
from harken.training.sound_classifier.synthetic import SYNTHESISERS

ESC50_CLASSES = [
    "airplane", "breathing", "brushing teeth", "can opening", "car horn", "cat", "chainsaw",
    "chirping birds", "church bells", "clapping", "clock alarm", "clock tick", "coughing", "cow",
    "crackling fire", "crickets", "crow", "crying baby", "dog", "door wood creaks",
    "door wood knock", "drinking sipping", "engine", "fireworks", "footsteps", "frog",
    "glass breaking", "hand saw", "helicopter", "hen", "insects", "keyboard typing", "laughing",
    "mouse click", "pig", "pouring water", "rain", "rooster", "sea waves", "sheep", "siren",
    "sneezing", "snoring", "thunderstorm", "toilet flush", "train", "vacuum cleaner",
    "washing machine", "water drops", "wind",
]  # fmt: skip


def test_classifier_learns_labels_from_subdirectories(tmp_path, write_media_file, monkeypatch):
    def write_tone(name, hertz):
        times = np.arange(2 * RATE) / RATE
        return write_media_file(name, {0: (0.5 * np.sin(2 * np.pi * hertz * times)).astype("f4")})

    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    for label, hertz in (("Low_hum", 150), ("high whine", 3000)):
        (tmp_path / "clips" / label).mkdir(parents=True)
        for index in range(4):
            write_tone(f"clips/{label}/{index}.m4a", hertz * (1 + index / 20))
    settings = [f"data.own={tmp_path / 'clips'}", "data.scenes=24", "data.rough_scenes=0"]
    settings += ["data.valid_scenes=2", "data.teacher=harken", "model.members=[[1]]"]
    run = harken.train("ear", [*settings, "train.epochs=40"], out=tmp_path / "run")
    scores = harken.Harken(ear=run).listen(write_tone("new.m4a", 3100), speech=False).scores
    assert scores["high whine"] > 0.5 > scores["low hum"]
    assert "bark" not in scores


def test_esc50_classes_have_distinct_labels_and_groups_are_not_split(tmp_path):
    rows = [
        f"{name}{i}.wav,esc50,{name},{name}{i // 2}" for name in ESC50_CLASSES for i in range(6)
    ]
    (tmp_path / "clips.csv").write_text("\n".join(["file,set,label,group", *rows]))
    clips = read_public_clips(tmp_path, is_isolated=True)
    assert len({clip.labels for clip in clips if clip.labels}) == 50
    groups, is_validation = np.array([c.group for c in clips]), select_validation_clips(clips, 0.1)
    assert 0 < is_validation.sum() < len(clips)
    assert set(groups[is_validation]).isdisjoint(groups[~is_validation])


def test_label_sources_and_synthesisers_use_existing_labels():
    assert load_label_sources().keys() <= load_labels().keys()
    for synthesise in set(SYNTHESISERS):
        samples, labels = synthesise(np.random.default_rng(0))
        assert np.isfinite(samples).all() and labels <= load_labels().keys()


def test_scenes_are_cached_until_a_clip_changes_and_are_evicted(
    synthetic_data_root, tmp_path, monkeypatch
):
    training_cache = DiskCache(tmp_path / "cache", 10**9)
    monkeypatch.setattr(bank, "get_training_cache", lambda: training_cache)
    clips, batch_sizes = read_public_clips(synthetic_data_root / "sounds", is_isolated=True), []

    class Encoder:
        cache_key = "fake"

        def __call__(self, samples):
            batch_sizes.append(len(samples))
            return samples[:, :8, None]

    def load_features(seed=0):
        (shard,) = bank.SceneBank(clips, Encoder()).load_shards(np.ones(6, bool), seed, 2)
        return shard["features"].clone()

    assert torch.equal(load_features(), load_features())
    assert batch_sizes == [2]
    os.utime(clips[0].path, (1, 1))
    load_features()
    assert batch_sizes == [2, 2]
    training_cache.max_bytes = training_cache.get_size() * 3 // 4
    load_features(seed=1)
    assert training_cache.get_size() <= training_cache.max_bytes
