"""`--resume` notices changes in the directories that a recipe names."""

import json

import numpy as np
import pytest

from harken.errors import UsageError
from harken.formats.features import FeatureKind, initialize_feature_directory, write_clip
from harken.training import checkpoint
from harken.training.recipe import load_recipe


def start_run(directory, recipe):
    checkpoint.save_initial_state(
        directory, recipe, checkpoint.TrainingProgress(data=checkpoint.hash_data_files(recipe))
    )


def write_features(directory, video, value):
    write_clip(directory, video, (np.full((3, 2), value, "f4"), np.zeros((3, 2), "f4")))


@pytest.fixture
def hear_recipe(tmp_path):
    initialize_feature_directory(tmp_path / "features", FeatureKind("test", 2, 2))
    write_features(tmp_path / "features", "a", 0)
    (tmp_path / "train.json").write_text(json.dumps({"media": "a", "question": "Who?"}))
    settings = [f"data.train={tmp_path}/train.json", f"data.features={tmp_path}/features"]
    return load_recipe("hear-mtn", [*settings, "data.valid="])


def test_resume_is_refused_only_when_used_features_change(hear_recipe, tmp_path):
    start_run(tmp_path / "run", hear_recipe)
    write_features(tmp_path / "features", "a", 0)
    write_features(tmp_path / "features", "unused", 1)
    assert checkpoint.check_run_directory(tmp_path / "run", hear_recipe, resume=True)
    write_features(tmp_path / "features", "a", 1)
    with pytest.raises(UsageError, match="features has changed"):
        checkpoint.check_run_directory(tmp_path / "run", hear_recipe, resume=True)


def test_run_without_directory_hashes_resumes_and_gains_them(hear_recipe, tmp_path):
    """Version 0.1.0 hashed only the files that a recipe names."""
    hashes, train_path = checkpoint.hash_data_files(hear_recipe), str(tmp_path / "train.json")
    progress = checkpoint.TrainingProgress(data={train_path: hashes[train_path]})
    checkpoint.save_initial_state(tmp_path / "run", hear_recipe, progress)
    stored = checkpoint.check_run_directory(tmp_path / "run", hear_recipe, resume=True)
    assert stored.settings["progress"]["data"].keys() == {train_path, str(tmp_path / "features")}


@pytest.mark.parametrize(
    ("name", "key", "data_path"),
    [
        ("corrector", "root", "captions/audiocaps/train.csv"),
        ("ear", "root", "sounds/a.wav"),
        ("ear", "own", "kettle/a.wav"),
        ("captioner-clotho", "root", "development/a.wav"),
    ],
)
def test_resume_is_refused_when_data_directory_changes(tmp_path, name, key, data_path):
    (path := tmp_path / data_path).parent.mkdir(parents=True)
    path.write_text("1")
    recipe = load_recipe(name, [f"data.{key}={tmp_path}"])
    start_run(tmp_path / "run", recipe)
    (tmp_path / "train.log").write_text("step 1")
    assert checkpoint.check_run_directory(tmp_path / "run", recipe, resume=True)
    path.write_text("2")
    with pytest.raises(UsageError, match="has changed"):
        checkpoint.check_run_directory(tmp_path / "run", recipe, resume=True)
