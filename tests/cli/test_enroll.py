import json
import wave
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from harken.analysis.sound.enrollment import store
from harken.assistant.enrolled_names import mask_names, unmask_subjects
from harken.media import RATE, Media


def synthesise_chime(pitch):
    times = np.arange(RATE) / RATE
    partials = np.array([[1], [2.76], [5.4]])
    notes = (np.sin(2 * np.pi * pitch * ratio * partials * times) / partials for ratio in (1, 0.8))
    return np.concatenate([note.sum(0) * np.exp(-3 * times) for note in notes]) / 4


def synthesise_rattle(seed):
    noise = np.random.default_rng(seed).normal(0, 0.2, 2 * RATE)
    return noise * np.exp(-(np.arange(2 * RATE) % (RATE // 14)) / 90)


def write_wav(path, *parts):
    """Write `parts` in order over faint noise. A number stands for that many seconds of pause."""
    samples = np.concatenate([np.zeros(p * RATE) if np.isscalar(p) else p for p in parts])
    samples += np.random.default_rng(0).normal(0, 1e-4, len(samples))
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


@pytest.fixture(autouse=True)
def data_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def chime(tmp_path):
    return write_wav(tmp_path / "chime.wav", synthesise_chime(660))


def test_enrolled_sound_reaches_every_result_until_deleted(
    run_cli, assistant, chime, tmp_path, monkeypatch
):
    library = tmp_path / "library"
    hall = write_wav(library / "hall.wav", 1, synthesise_rattle(1), 11, synthesise_chime(680), 2)
    other = write_wav(library / "other.wav", 1, synthesise_rattle(2), 1)
    assistant.index(library, speech=False)
    conversation = assistant.chat(hall)
    conversation.ask("What do you hear?")

    second_clip = write_wav(tmp_path / "second.wav", synthesise_chime(640))
    status, output, _ = run_cli("enroll", "Mabel's  gong", chime, second_clip)
    assert (status, output) == (0, "Mabel's gong: 2 clips, 4.0 s\n")
    chime.unlink()
    hearing = assistant.listen(hall, speech=False)
    (event,) = [sound for sound in hearing.sounds if sound.label == "Mabel's gong"]
    assert (event.start, event.end) == pytest.approx((14, 16), abs=1)
    assert hearing.scores["Mabel's gong"] > 0.6
    assert assistant.listen(other, speech=False).scores["Mabel's gong"] == 0
    assert "Mabel's gong]" in run_cli("listen", hall, "--no-speech", "--format", "srt")[1]
    assert conversation.ask("is there mabel's gong").answer.startswith("Yes, I hear Mabel's gong")
    assert assistant.ask(other, "Can you hear Mabel's gong?").answer.startswith("No")
    with monkeypatch.context() as patch:
        patch.setattr(Media, "sound", Mock(side_effect=AssertionError("A file was decoded.")))
        moment = assistant.find(library, "mabel's gong", speech=False)[0]
    assert (moment.media, moment.text, moment.low_confidence) == (str(hall), "Mabel's gong", False)
    assert moment.start == pytest.approx(14, abs=1)

    assert run_cli("enroll", "--delete", "MABEL'S GONG")[0] == 0
    assert "Mabel's gong" not in assistant.listen(hall, speech=False).scores
    moments = assistant.find(library, "Mabel's gong", speech=False)
    assert "Mabel's gong" not in [moment.text for moment in moments]


def test_name_of_a_built_in_label_raises_its_score(assistant, chime):
    before = assistant.listen(chime, speech=False).scores
    assert assistant.enroll("Dog", chime).name == "dog"
    after = assistant.listen(chime, speech=False).scores
    assert after.keys() == before.keys()
    assert before["dog"] < 0.1 < 0.9 < after["dog"] <= after["animal"]


def test_refused_enrolment_stores_nothing(run_cli, chime, example, tmp_path):
    silence, rattle = tmp_path / "silence.wav", tmp_path / "rattle.wav"
    write_wav(silence, 2), write_wav(rattle, synthesise_rattle(0))
    assert run_cli("enroll", "gong", chime)[0] == 0
    cases = {
        ("hush", silence): "silence.wav is silent",
        ("mixed", chime, chime, rattle): "rattle.wav does not sound like the other clips",
        ("twin", chime): "cannot be told from those of gong",
        ("GONG", rattle): "Pass --overwrite",
        ("late", example, "--start", "5:00"): "ends at 0:12",
        ("long", write_wav(tmp_path / "long.wav", 61)): "Mark the sound with --start and --end",
        ("bell (front)", rattle): "without commas or parentheses",
        ("--delete", "unknown"): "No sound is enrolled as 'unknown'",
        ("rattle.wav", rattle): "Pass the sound's name first",
        ("lonely",): "Pass a name and clips",
    }
    for arguments, expected_message in cases.items():
        status, _, errors = run_cli("enroll", *arguments)
        assert status != 0
        assert expected_message in errors
        assert errors.count("\n") == 1
    expected = {"name": "gong", "clip_count": 1, "duration": 2.0}
    assert json.loads(run_cli("enroll", "--list", "--json")[1]) == expected


def test_format_1_file_loads_and_newer_one_is_refused(run_cli, assistant, chime):
    clips = {"0": (synthesise_chime(660) * 32767).astype(np.int16)}
    header = {"format": 1, "name": "gong", "sample_rate": 16000, "sha256": "format 1 test"}
    (path := store.get_sound_path("gong")).parent.mkdir(parents=True)
    save_file(clips, path, {"harken": json.dumps(header)})
    assert assistant.listen(chime, speech=False).scores["gong"] > 0.9
    save_file(clips, path, {"harken": json.dumps(header | {"format": 2})})
    assert "newer Harken" in run_cli("enroll", "--list")[2]
    path.write_bytes(path.read_bytes()[:40])
    assert "is damaged" in run_cli("enroll", "--list")[2]
    assert run_cli("enroll", "--delete", "gong")[0] == 0


@given(st.from_regex(r"[A-Z][a-z.+*?$\\]{2,8}[0-9]", fullmatch=True))
def test_masked_name_is_restored(name):
    question, names = mask_names(f"Is my {name.lower()} before the buzzer?", [name, "dog"])
    assert question == "Is the siren before the buzzer?"
    assert unmask_subjects(["the siren", "the buzzer"], names) == (name, "the buzzer")
