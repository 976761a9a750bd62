"""HEAR on a user's model: the documented training loop, custom backbones and the example."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import harken
from harken import hear
from harken.errors import UsageError
from harken.formats.features import FeatureKind, initialize_feature_directory, write_clip
from harken.hear.answering import HearGenerator
from harken.research.grid import Grid

ROOT = Path(__file__).parents[2]
ANSWERS = ("a dog", "rain")
EXAMPLE_BACKBONE = "examples.distilbert_backbone:DistilBertBackbone"
CUSTOM_BACKBONE = "user_models:Classifier"
CUSTOM_MODULE = f"""
import torch
from torch import nn
from harken import hear

class Incomplete(hear.Backbone):
    def encode_steps(self, batch):
        states = self.fusion(batch.features)
        return self.norm(states.mT).mT

class Classifier(Incomplete):
    width = 8

    def __init__(self, settings, feature_width):
        super().__init__()
        self.fusion = hear.FeatureFusion(feature_width, 8, 1.0)
        self.norm, self.head = nn.BatchNorm1d(8), nn.Linear(8, 2)

    def compute_answer_loss(self, batch):
        targets = torch.tensor([{ANSWERS}.index(d.turns[-1].answer) for d in batch.dialogues])
        return nn.functional.cross_entropy(self.head(self.encode_steps(batch).mean(1)), targets)

    def generate_answers(self, batch, decoding):
        assert not any(dialogue.turns[-1].answer for dialogue in batch.dialogues)
        return [{ANSWERS}[i] for i in self.head(self.encode_steps(batch).mean(1)).argmax(1)]
"""


@pytest.fixture
def overrides(tmp_path, monkeypatch):
    """Settings for a toy data set in the working directory, which also has `user_models.py`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.delenv("HARKEN_BACKBONE", raising=False)
    Path("user_models.py").write_text(CUSTOM_MODULE)
    initialize_feature_directory(Path("features"), FeatureKind("toy", 2, 1))
    for index in range(2):
        write_clip(Path("features"), f"clip{index}", (np.eye(2)[[index] * 3], np.ones((3, 1))))
    dialogs = [
        {"image_id": f"clip{index}", "dialog": [{"question": "what sound?", "answer": answer}]}
        for index, answer in enumerate(ANSWERS)
    ]
    Path("data.json").write_text(json.dumps({"dialogs": dialogs}))
    data = ["data.train=data.json", "data.valid=data.json", "data.features=features"]
    yield [*data, "hear.gate=keywords", "train.validate_every=999", "train.learning_rate=1e-2"]
    sys.modules.pop("user_models", None)


def generate_answers(**options):
    harken.generate("run", "data.json", "out.json", features="features", overwrite=True, **options)
    return tuple(
        d["dialog"][0]["answer"] for d in json.loads(Path("out.json").read_text())["dialogs"]
    )


def test_documented_loop_learns_and_every_public_name_is_documented():
    page, variables = (ROOT / "docs" / "hear-api.md").read_text(), {}
    torch.manual_seed(0)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], variables)
    logits = variables["head"](variables["encode_steps"](variables["gated"]).mean(1))
    assert logits.argmax(1).tolist() == [3, 7]
    assert variables["audio_scores"][0] > 0.9 > 0.1 > variables["audio_scores"][1]
    assert all(getattr(hear, name) and f"`{name}" in page for name in hear.__all__)


def test_checkpoint_imports_only_the_backbone_that_the_user_names(overrides, monkeypatch):
    overrides += [f"model.backbone={CUSTOM_BACKBONE}", "train.epochs=20"]
    harken.train("hear-mtn-cpu", overrides, out="run")
    del sys.modules["user_models"]
    for backbone in (None, "user_models:Incomplete"):
        with pytest.raises(UsageError, match=f"HARKEN_BACKBONE={CUSTOM_BACKBONE}"):
            generate_answers(backbone=backbone)
    with pytest.raises(UsageError, match="HARKEN_BACKBONE"):
        harken.Harken("run").ask(ROOT / "examples" / "kitchen.mp4", "What do you hear?")
    with pytest.raises(UsageError, match="other settings"):
        harken.train("hear-mtn-cpu", overrides[:-2], out="run", resume=True)
    assert "user_models" not in sys.modules

    assert generate_answers(backbone=CUSTOM_BACKBONE) == ANSWERS
    monkeypatch.setenv("HARKEN_BACKBONE", CUSTOM_BACKBONE)
    assert generate_answers(checkpoint="last") == ANSWERS
    backbone = HearGenerator(Path("run"), torch.device("cpu")).model.backbone
    assert backbone.norm.num_batches_tracked > 0


def test_grid_runs_the_backbone_of_its_recipe(overrides):
    rows = {"custom": [f"model.backbone={CUSTOM_BACKBONE}", "train.epochs=20"]}
    grid = Grid(rows, "hear-mtn-cpu", overrides, [0], [], ["exact"], hear.Decoding())
    assert "| custom | 1 | 1.000 |" in grid.run_experiments(Path("grid"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.backbone=bert"], "package.module:Class"),
        (["model.backbone=user_models.py:Classifier"], "cannot be imported"),
        (["model.backbone=absent_module:Model"], "No module named 'absent_module'"),
        (["model.backbone=user_models:Absent"], "no attribute 'Absent'"),
        (["model.backbone=torch.nn:Linear"], "not a subclass"),
        (["model.backbone=user_models:Incomplete"], "compute_answer_loss, generate_answers"),
        ([f"model.backbone={CUSTOM_BACKBONE}", "model.rank=4"], "lora_pattern"),
    ],
)
def test_invalid_backbone_is_rejected(overrides, settings, message):
    with pytest.raises(UsageError, match=message):
        harken.train("hear-mtn-cpu", overrides + settings, out="run")


def test_example_backbone_learns_to_answer_from_audio(overrides, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    overrides += [f"model.backbone={EXAMPLE_BACKBONE}", "model.blocks=1", "train.epochs=25"]
    overrides += ["model.base=distilbert/distilbert-base-uncased", "train.learning_rate=3e-3"]
    harken.train("hear-t5-cpu", overrides, out="run")
    assert generate_answers(backbone=EXAMPLE_BACKBONE) == ANSWERS
    assert len((ROOT / "examples" / "distilbert_backbone.py").read_text().splitlines()) < 80
