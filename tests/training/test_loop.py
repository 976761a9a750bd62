import errno
import json
import os
from itertools import count
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from safetensors.torch import load_file
from torch import nn

from harken.errors import HarkenError, ModelError, UsageError
from harken.runtime import weights
from harken.runtime.weights import Weights
from harken.training.loop import compute_learning_rate, run_training
from harken.training.recipe import BaseRecipe, Schedule, load_recipe
from harken.training.task import Task

SCHEDULE = Schedule(epochs=6, batch_size=8, accumulate=2, learning_rate=0.1, validate_every=3)
RECIPE = BaseRecipe(task="line", train=SCHEDULE)


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    """Skip plot rendering, which would dominate the test time."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())


class LinearTask(Task):
    example_count = 64

    def __init__(self, interrupt_step=None):
        super().__init__()
        self.model = nn.Sequential(nn.Dropout(0.1), nn.Linear(1, 1))
        self.inputs, self.interrupt_step = torch.linspace(-1, 1, 64)[:, None], interrupt_step

    def forward(self, batch, *, step, epoch):
        if step == self.interrupt_step:
            raise KeyboardInterrupt
        return (self.model(self.inputs[batch]) - self.inputs[batch]).square().mean()

    def compute_validation_metrics(self):
        return {"loss": self(slice(None), step=0, epoch=0).item()}

    def export_model(self, directory):
        Weights("line", {}, self.state_dict()).save(directory)


def test_run_interrupted_mid_epoch_resumes_to_same_weights(tmp_path):
    run_training(RECIPE, tmp_path / "uninterrupted", build_task=lambda *_: LinearTask())
    with pytest.raises(KeyboardInterrupt):
        run_training(
            RECIPE, tmp_path / "resumed", build_task=lambda *_: LinearTask(interrupt_step=11)
        )
    run_training(RECIPE, tmp_path / "resumed", build_task=lambda *_: LinearTask(), resume=True)
    uninterrupted, resumed = (
        load_file(tmp_path / name / "resume.safetensors") for name in ("uninterrupted", "resumed")
    )
    assert all(torch.equal(uninterrupted[name], resumed[name]) for name in uninterrupted)
    lines = (tmp_path / "resumed" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(3, 25, 3))
    assert json.loads(lines[-1])["loss"] < 0.05


@pytest.mark.parametrize("failing_write", [1, 2, 3, 4, 5, 6, 7, 11])
def test_run_resumes_to_same_model_after_disk_full_at_any_write(
    tmp_path, monkeypatch, failing_write
):
    recipe = BaseRecipe(task="line", train=SCHEDULE.model_copy(update={"max_steps": 6}))
    run_training(recipe, tmp_path / "uninterrupted", build_task=lambda *_: LinearTask())
    writes = count(1)

    def replace(source, target, original_replace=Path.replace):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError, match=r"resumed.* could not be written"):
        run_training(recipe, tmp_path / "resumed", build_task=lambda *_: LinearTask())
    run_training(recipe, tmp_path / "resumed", build_task=lambda *_: LinearTask(), resume=True)
    for name in ("line.safetensors", "resume.safetensors", "metrics.jsonl"):
        uninterrupted, resumed = (
            (tmp_path / run_name / name).read_bytes() for run_name in ("uninterrupted", "resumed")
        )
        assert uninterrupted == resumed
    assert not list(tmp_path.rglob(".*"))


def test_finished_run_is_neither_overwritten_nor_changed(tmp_path):
    run_training(RECIPE, tmp_path, build_task=lambda *_: LinearTask())
    with pytest.raises(UsageError, match="already holds a run"):
        run_training(RECIPE, tmp_path)
    with pytest.raises(UsageError, match="other settings"):
        run_training(BaseRecipe(task="line"), tmp_path, resume=True)


@pytest.mark.parametrize("name", ["metrics.jsonl", "loss.png", "model.safetensors"])
@pytest.mark.parametrize("resume", [False, True])
def test_foreign_files_are_not_overwritten(tmp_path, name, resume):
    (tmp_path / name).write_text("foreign")
    with pytest.raises(UsageError, match="already holds a run"):
        run_training(RECIPE, tmp_path, resume=resume)
    with pytest.raises(UsageError, match="not a writable directory"):
        run_training(RECIPE, tmp_path / name / "run", resume=resume)


def test_second_concurrent_run_in_same_directory_is_rejected(tmp_path):
    def build_after_other_run(*_):
        run_training(RECIPE, tmp_path, build_task=lambda *_: LinearTask())
        return LinearTask()

    with pytest.raises(UsageError, match="already holds a run"):
        run_training(BaseRecipe(task="line"), tmp_path, build_task=build_after_other_run)
    assert Weights.load(tmp_path, "resume").settings["progress"]["step"] == 24


def test_run_does_not_resume_on_changed_data(tmp_path):
    class FileRecipe(BaseRecipe):
        files: list[Path]

    (data := tmp_path / "data.csv").write_text("1")
    recipe = FileRecipe(task="line", files=[data])
    for resume in (False, True):
        data.touch()
        run_training(recipe, tmp_path / "run", resume=resume, build_task=lambda *_: LinearTask())
    data.write_text("2")
    with pytest.raises(UsageError, match=r"data\.csv has changed"):
        run_training(recipe, tmp_path / "run", resume=True)


def test_non_finite_validation_loss_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(LinearTask, "compute_validation_metrics", lambda _: {"loss": float("nan")})
    with pytest.raises(HarkenError, match="not finite at step 3"):
        run_training(RECIPE, tmp_path, build_task=lambda *_: LinearTask())


def test_learning_rate_warms_up_then_decays():
    schedule = Schedule(learning_rate=1, warmup=0.2)
    assert [compute_learning_rate(step, 10, schedule) for step in (1, 2, 3, 7, 10)] == [
        0.5,
        1,
        1,
        0.5,
        0.125,
    ]


@pytest.mark.parametrize("name", ["ear", "gate", "adapter-256m", "adapter-500m"])
def test_packaged_recipes_load_with_overrides(name):
    data = [] if name == "gate" else ["data.root=2024"]
    assert load_recipe(name, ["train.max_steps=7", *data]).train.max_steps == 7


@pytest.mark.parametrize("setting", ["model.widht=3", "train.epochs=0", "task.x=1", "epochs"])
def test_invalid_override_is_named_in_error(setting):
    with pytest.raises(UsageError, match=setting.partition("=")[0]):
        load_recipe("ear", [setting])


def test_newer_or_corrupt_weight_file_is_rejected(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", weights.FORMAT_VERSION + 1)
        Weights("gate", {}, {"a": torch.ones(1)}).save(tmp_path)
    with pytest.raises(ModelError, match="newer Harken"):
        Weights.load(tmp_path, "gate")
    (tmp_path / "gate.safetensors").write_bytes(b"half a fi")
    with pytest.raises(ModelError, match="damaged"):
        Weights.load(tmp_path, "gate")
