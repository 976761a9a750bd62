import json

import numpy as np
import pytest
import torch
from torch import nn

from harken.analysis.sound.encoder_network import BIN_COUNT, build_mel_filters
from harken.analysis.speakers.encoder import SpeakerEncoder
from harken.errors import ModelError, UsageError
from harken.files import compute_sha256
from harken.media import RATE
from harken.training.loop import run_training
from harken.training.recipe import load_recipe
from harken.training.speaker_encoder import corpus, teacher
from harken.training.speaker_encoder.recipe import Data
from harken.training.speaker_encoder.task import compute_equal_error_rate


@pytest.fixture
def data_root(tmp_path, write_media_file):
    """Six buzzing speakers, of which the last two have two clips."""
    (tmp_path / "data/sounds").mkdir(parents=True)
    rows = ["file,set,group"]
    for index, speaker in enumerate([0, 1, 2, 3, 4, 4, 5, 5]):
        samples = (np.arange(RATE) * (90 + 35 * speaker) / RATE % 1 - 0.5).astype("f4")
        write_media_file(f"data/sounds/{index}.wav", {0: samples}, audio="pcm_s16le")
        rows.append(f"{index}.wav,librispeech,speaker-{speaker}")
    (tmp_path / "data/sounds/clips.csv").write_text("\n".join(rows))
    return tmp_path / "data"


def test_the_recipe_learns_and_its_output_runs(data_root, tmp_path, monkeypatch):
    torch.manual_seed(0)
    modules = nn.ModuleDict({"lstm": nn.LSTM(40, 256, 3), "linear": nn.Linear(256, 256)})
    torch.save({"model_state": modules.state_dict()}, teacher_path := tmp_path / "teacher.pt")
    monkeypatch.setattr(teacher, "_SHA256", compute_sha256(teacher_path.read_bytes()))
    overrides = [f"data.root={data_root}", f"model.teacher={teacher_path}", "data.speech=[]"]
    overrides += ["data.valid_min_clips=2", "data.warps=[1.0]", "data.crops=48"]
    overrides += ["train.batch_size=4", "train.validate_every=6"]
    run_training(load_recipe("speaker-encoder", overrides), output_directory := tmp_path / "run")
    first, last = map(json.loads, (output_directory / "metrics.jsonl").read_text().splitlines())
    assert last["train_loss"] < first["train_loss"]
    samples = np.random.default_rng(0).normal(0, 0.1, RATE).astype("f4")
    assert SpeakerEncoder(output_directory).embed_steps([samples], np.arange(5)).std(1).min() > 0


def test_no_other_pickle_is_opened_as_the_teacher(tmp_path):
    torch.save({"model_state": {}}, path := tmp_path / "pretrained.pt")
    with pytest.raises(ModelError, match="not Resemblyzer"):
        teacher.SpeakerTeacher(path)


def test_too_few_validation_speakers_are_refused(data_root):
    with pytest.raises(UsageError, match="valid_min_clips = 8 leaves 6 speakers"):
        corpus.split_speakers(Data(root=data_root, speech=[]))


def test_the_test_speakers_are_in_neither_split(data_directory):
    train, valid = corpus.split_speakers(Data(root=data_directory))
    assert len(train) > 1000
    assert not any("librispeech_dev" in path.parts for paths in train + valid for path in paths)


def test_warping_moves_a_tone_to_the_bands_of_a_higher_one():
    filters, tones = build_mel_filters(80, 7000), torch.eye(BIN_COUNT)
    torch.testing.assert_close(tones[40] @ corpus.warp_filters(filters, 1.25), tones[50] @ filters)


def test_equal_error_rate():
    same, different = torch.tensor([0.2, 0.7, 0.8, 0.9]), torch.tensor([0.0, 0.1, 0.3, 0.75])
    assert compute_equal_error_rate(same, different) == 0.25
