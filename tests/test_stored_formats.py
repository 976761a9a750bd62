"""Files that release 0.1.0 wrote in format 1, beside the results that it gave for them."""

import json
import shutil
import wave

import numpy as np
import pytest

import harken


@pytest.fixture(scope="module")
def expected(format_1):
    return json.loads((format_1 / "expected.json").read_text())


@pytest.fixture(scope="module")
def released_models(format_1):
    return harken.Harken(model=format_1 / "models", ear=format_1 / "models", device="cpu")


@pytest.fixture
def tone_path(tmp_path):
    samples = 16000 * np.sin(2 * np.pi * 3100 * np.arange(32000) / 16000)
    with wave.open(str(path := tmp_path / "whine.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return path


def test_sound_classifier_gives_released_scores(released_models, tone_path, expected):
    scores = released_models.listen(tone_path, speech=False).scores
    assert scores == pytest.approx(
        expected["scores"], abs=0.03
    )  # The release's were not quantized.


def test_gate_gives_released_scores(released_models, expected):
    scores = released_models.audio_score(["What noises are there?", "What colour is it?"])
    assert scores == pytest.approx(expected["audio_scores"], abs=1e-3)


def test_released_gate_gives_the_audio_score_of_an_answer(released_models, tone_path, expected):
    answer = released_models.ask(tone_path, "What noises are there?")
    assert answer.audio_score == pytest.approx(expected["audio_scores"][0], abs=1e-3)
    assert "hear" in answer.answer


def test_captioner_gives_released_caption(released_models, tone_path, expected):
    assert released_models.caption(tone_path, corrected=False).caption == expected["caption"]


def test_adapter_of_another_rank_answers(released_models, example):
    assert "red" in released_models.ask(example, "What colour is the house?").answer.lower()


def test_run_and_feature_directories_resume_and_answer(format_1, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(format_1, tmp_path / "copy"))
    harken.train("hear-mtn-cpu", expected["settings"], out="run", resume=True)
    harken.generate("run", "dialogues.json", tmp_path / "out.json", features="features")
    dialogues = json.loads((tmp_path / "out.json").read_text())["dialogs"]
    assert [dialogue["dialog"][0]["answer"] for dialogue in dialogues] == expected["answers"]
