import wave

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from harken.analysis.sound.classifier import LabelSet
from harken.analysis.sound.labels import load_extended_labels, load_labels
from harken.analysis.sound.loading import load_sound_classifier
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.errors import ModelError, UsageError
from harken.training.checkpoint import hash_data_files
from harken.training.loop import run_training
from harken.training.optimizers import MuonWithAdamW, orthogonalize_matrices
from harken.training.recipe import BaseRecipe, Schedule, load_recipe
from harken.training.sound_encoder import calibration
from harken.training.sound_encoder import task as task_module
from harken.training.sound_encoder.corpus import Corpus, is_benchmark_group, split_clips
from harken.training.sound_encoder.distillation import TEACHER_CHANNELS
from harken.training.sound_encoder.recipe import Data
from harken.training.sound_encoder.scenes import SamplingWeights, SceneMixer
from harken.training.sound_encoder.targets import SceneTargetBuilder
from harken.training.sound_encoder.vocabulary import read_vocabulary
from harken.training.task import Task

CPU = torch.device("cpu")
CLASSES = ["Speech", "Alarm", "Ringtone", "Shout", "Buzzer"]
CLASSES += [f"Class {index}" for index in range(len(CLASSES), 527)]


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    """Skip plot rendering, which would dominate the test time."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())


def write_class_list(directory):
    directory.mkdir(exist_ok=True)
    rows = [f"{index},{name}" for index, name in enumerate(CLASSES)]
    path = directory / "class_labels_indices.csv"
    path.write_text("\n".join(["index,display_name", *rows]))
    return path


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return read_vocabulary(write_class_list(tmp_path_factory.mktemp("teachers")))


def write_data(root, rows, label="buzzer", **settings):
    (root / "sounds").mkdir()
    with wave.open(str(root / "sounds" / "tone.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(np.arange(8000) * 0.4)).astype("<i2").tobytes())
    lines = [f"tone.wav,{collection},{label},{group},{fold}" for collection, group, fold in rows]
    (root / "sounds" / "clips.csv").write_text("\n".join(["file,set,label,group,fold", *lines]))
    return Data(root=root, wild=[], synthetic=False, valid_share=0.3, **settings)


def make_rows(count):
    return [("other", f"group-{index}", "") for index in range(count)]


@pytest.mark.parametrize(
    ("class_name", "expected"),
    [("ringtone", {"ringtone (signal)", "telephone"}), ("shout", {"shout (voice)"})],
)
def test_class_implies_only_its_label_and_ancestors(vocabulary, class_name, expected):
    mask = vocabulary.class_mask[:, vocabulary.classes.index(class_name)]
    assert set(np.array(vocabulary.labels)[mask]) == expected


def test_clip_labelled_with_a_class_name_gets_the_extended_label(vocabulary, tmp_path):
    training, _ = split_clips(write_data(tmp_path, make_rows(12), "Ringtone"), vocabulary)
    assert "ringtone (signal)" in training[0].labels


def test_unknown_test_fold_is_rejected(vocabulary, tmp_path):
    with pytest.raises(UsageError, match="test_fold=esc50/4"):
        split_clips(write_data(tmp_path, make_rows(12), test_fold="esc50/4"), vocabulary)


def test_split_excludes_test_groups_in_every_data_set(vocabulary, tmp_path):
    rows = [*make_rows(200), ("esc50", "group-7", "4")]
    splits = split_clips(write_data(tmp_path, rows, test_fold="esc50/4"), vocabulary)
    training, validation = ({clip.group for clip in clips} for clips in splits)
    reserved = {group for _, group, _ in rows if is_benchmark_group(group)}
    assert reserved and "group-7" not in reserved
    assert training.isdisjoint(validation)
    assert training | validation == {row[1] for row in rows} - reserved - {"group-7"}


def test_step_targets_mark_the_steps_in_which_a_source_plays(vocabulary, tmp_path):
    data = write_data(tmp_path, make_rows(12))
    corpus = Corpus(split_clips(data, vocabulary)[0][:1], vocabulary, CPU)
    torch.manual_seed(0)
    scenes = SceneMixer(corpus, SamplingWeights(*torch.ones(3, 1))).mix_scenes(12)
    class_count = len(vocabulary.classes)
    targets = SceneTargetBuilder(corpus, torch.zeros(1, class_count), vocabulary).build_targets(
        scenes, torch.zeros(12, len(vocabulary.labels)), torch.zeros(12, 20, class_count)
    )
    is_undistorted = ~(scenes.is_distorted & (scenes.clip_levels.amax(2) > -100)).any(1)
    steps = targets.steps[is_undistorted, :, vocabulary.labels.index("buzzer")]
    levels = scenes.foreground_levels[is_undistorted]
    assert scenes.samples.isfinite().all()
    assert steps[levels > -5].min() == 1
    assert steps[levels < -60].max() == 0
    assert targets.windows[:, vocabulary.labels.index("bark")].max() == 0


def test_calibration_recovers_the_generating_coefficients():
    torch.manual_seed(0)
    label_logits, class_logits = 2 * torch.randn(2, 4000, 4)
    labels = (0.3 * label_logits + 0.9 * class_logits - 1).sigmoid().bernoulli()
    has_class = torch.tensor([True, True, True, False])
    fitted = calibration.fit_calibration(
        label_logits, class_logits, labels, torch.ones_like(labels), has_class
    )
    assert fitted[:, 0].tolist() == pytest.approx([0.3, 0.9, -1], abs=0.08)
    assert fitted[1, 3] == 0


def test_labels_ranked_at_random_or_without_positives_do_not_validate():
    torch.manual_seed(0)
    targets = (torch.rand(500, 3) < torch.tensor([0.05, 0.05, 0])).float()
    scores = torch.stack([targets[:, 0], torch.rand(500), torch.rand(500)], 1)
    assert calibration.select_valid_labels(scores, targets).tolist() == [True, False, False]


@pytest.mark.parametrize("shape", [(2, 8, 32), (2, 32, 8)])
def test_orthogonalized_singular_values_are_near_one(shape):
    torch.manual_seed(0)
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(100 * torch.randn(shape)))
    assert singular_values.min() > 0.6 and singular_values.max() < 1.3


def test_thresholds_pass_the_requested_fraction_of_negatives():
    torch.manual_seed(0)
    labels, scores = ["dog", "bell", "music"], torch.rand(1000, 3) ** torch.tensor([1, 4, 1])
    is_negative = torch.tensor([True, True, False]).expand(1000, 3)
    label_set = LabelSet(labels, calibration.fit_thresholds(labels, scores, is_negative, 0.1))
    pass_rates = (label_set.compute_margins(scores.numpy()) >= 0).mean(0)
    assert pass_rates == pytest.approx([0.1, 0.1, 0], abs=0.005)


class NormalizedTask(Task):
    example_count = 16

    def __init__(self, failing_step=None):
        super().__init__()
        self.failing_step = failing_step
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))

    def create_optimizer(self, schedule):
        matrix, *others = self.parameters()
        return MuonWithAdamW([matrix], others, schedule.weight_decay)

    def forward(self, batch, *, step, epoch):
        if step == self.failing_step:
            raise KeyboardInterrupt
        inputs = torch.randn(len(batch), 3)
        return (self.layers(inputs) - inputs).square().mean()

    def compute_validation_metrics(self):
        return {"loss": 1.0}

    def export_model(self, directory):
        pass


def test_resuming_restores_batch_statistics_and_muon_momentum(tmp_path):
    recipe = BaseRecipe(task="test", train=Schedule(batch_size=4, validate_every=2))
    tasks = []

    def train_task(name, failing_step=None):
        def build_task(recipe, device):
            tasks.append(NormalizedTask(failing_step))
            return tasks[-1]

        run_training(recipe, tmp_path / name, resume=True, device="cpu", build_task=build_task)
        return tasks[-1].state_dict()

    expected = train_task("uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train_task("interrupted", failing_step=3)
    torch.testing.assert_close(train_task("interrupted"), expected, rtol=0, atol=0)


class RandomWindowTeacher:
    """Has the output shapes of mn04_as, whose file is not part of the project."""

    def __init__(self, path, device):
        pass

    def score_classes(self, power):
        hints = [torch.randn(len(power), channels, 4, 4) for channels in TEACHER_CHANNELS]
        return torch.randn(len(power), len(CLASSES)) - 6, hints


class RandomStepTeacher:
    def __init__(self, path, classes, device):
        self.has_class = torch.ones(len(classes), dtype=torch.bool)

    def score_patches(self, power):
        return torch.rand(len(power), 20, len(CLASSES)) / 100


@pytest.fixture
def small_recipe(tmp_path):
    write_data(tmp_path, make_rows(6))
    write_class_list(tmp_path / "teachers")
    overrides = [f"data.root={tmp_path}", "data.wild=[]", "data.test_fold=", "data.synthetic=false"]
    overrides += ["data.valid_share=0.4", "data.scenes=4", "data.valid_scenes=2"]
    overrides += ["model.channels=[4,4,4,4]", "model.attention_heads=1", "model.attention_layers=1"]
    return load_recipe("sound-encoder", [*overrides, "train.batch_size=2"])


def test_exported_model_gives_the_trained_scores_of_kept_labels(
    small_recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr(task_module, "check_teacher_files", lambda _: None)
    monkeypatch.setattr(task_module, "WindowTeacher", RandomWindowTeacher)
    monkeypatch.setattr(task_module, "StepTeacher", RandomStepTeacher)
    labels = [*load_labels(), *load_extended_labels()]
    is_valid = torch.arange(len(labels)) == labels.index("ringtone (signal)")
    monkeypatch.setattr(calibration, "select_valid_labels", lambda *_: is_valid)
    task = task_module.build_task(small_recipe, CPU)
    run_training(small_recipe, tmp_path / "run", device="cpu", build_task=lambda *_: task)

    classifier = load_sound_classifier(str(tmp_path / "run"), "cpu")
    assert classifier.labels == [*load_labels(), "ringtone (signal)"]
    assert len(classifier.thresholds) == len(classifier.labels)
    windows, columns = torch.randn(1, WINDOW_SAMPLES), list(map(labels.index, classifier.labels))
    with torch.no_grad():
        expected_scores = task.encoder(windows)[:2]
    actual_scores = classifier.score_windows(windows.numpy())[:2]
    for actual, expected in zip(actual_scores, expected_scores, strict=True):
        np.testing.assert_allclose(actual, expected[..., columns], rtol=0.02)


def test_missing_teacher_is_named_in_error(small_recipe):
    with pytest.raises(ModelError, match=r"mn04_as\.onnx is missing"):
        task_module.build_task(small_recipe, CPU)


def test_teachers_are_hashed_with_the_data(small_recipe, tmp_path):
    assert str(tmp_path / "teachers") in hash_data_files(small_recipe)
