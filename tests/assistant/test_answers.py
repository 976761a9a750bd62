import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import harken
from harken.analysis import recording
from harken.errors import UsageError
from harken.media import RATE


@pytest.fixture(scope="module", params=["256m", "500m"])
def sized_assistant(request, assistant):
    return assistant if request.param == "256m" else harken.Harken(model=request.param)


@pytest.mark.parametrize(
    ("question", "prefix", "substring"),
    [
        ("What do you hear?", "I hear", "speaking"),
        ("Can you hear an alarm?", "Yes", "alarm"),
        ("CAN YOU HEAR A DOG BARKING?", "No", "dog"),
        ("When does the alarm go off?", "I hear an alarm", "0:06"),
        ("Where did he say the keys are?", "At 0:01", "kitchen table"),
        ("Where are the keys?", "", "kitchen table"),
        ("How old is he?", "I can't tell", ""),
        ("Can you hear bagpipes?", "I can't tell", "bagpipes"),
        ("What colour is the house?", "The house", "red"),
        ("Can you see an alarm clock?", "No", "don't see an alarm clock"),
        ("Does the talking come before the alarm?", "Yes", "speaking first, then an alarm"),
        ("Does the talking come after the alarm?", "No", "speaking first, then an alarm"),
    ],
)
def test_answers_about_the_example(sized_assistant, example, question, prefix, substring):
    answer = sized_assistant.ask(example, question)
    assert answer.answer.startswith(prefix) and substring in answer.answer.lower()
    assert answer.cannot_tell == (prefix == "I can't tell")


def test_modalities_that_the_gate_rejects_are_not_computed(assistant, example):
    conversation = assistant.chat(example)
    assert conversation.ask("Is there an alarm going off in the audio?").frames == []
    assert not conversation._recording.analysis._frame_features
    assert "_soundtrack" in vars(conversation._recording) and "_transcript" not in vars(
        conversation._recording
    )
    conversation = assistant.chat(example)
    answer = conversation.ask("What colour is the roof?")
    assert answer.frames and not answer.sounds
    assert not {"_soundtrack", "_transcript", "_screen_text"} & vars(conversation._recording).keys()


def test_follow_up_refers_to_previous_sound(assistant, example):
    conversation = assistant.chat(example)
    conversation.ask("Can you hear an alarm?")
    assert list(conversation.stream("When?")) == [conversation.last.answer]
    assert "alarm" in conversation.last.answer and "0:06" in conversation.last.answer


@pytest.mark.parametrize("sound", [None, {0: np.zeros(RATE, "f4")}], ids=["removed", "muted"])
def test_missing_audio_is_reported(assistant, write_media_file, sound):
    conversation = assistant.chat(write_media_file("quiet.mp4", sound, times=[0, 0.5]))
    assert conversation.ask("Can you hear music?").answer == "No, this video has no sound."
    assert conversation.ask("What do you hear?").answer == "This video has no sound."


def test_visual_question_about_audio_file_abstains(assistant, write_media_file, example_sound):
    answer = assistant.ask(
        write_media_file("a.m4a", {0: example_sound}), "What colour is his shirt?"
    )
    assert answer.cannot_tell and "no picture" in answer.answer and answer.frames == []


def test_paths_bytes_open_files_and_threads_agree(assistant, example):
    sources = [example, str(example), example.read_bytes(), io.BytesIO(example.read_bytes())]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda media: assistant.ask(media, "What do you hear?"), sources))
    assert len({(answer.answer, tuple(answer.sounds)) for answer in answers}) == 1


@pytest.mark.parametrize("question", ["", " \n", "\u200b", "???", "why " * 5001], ids=len)
def test_empty_and_overlong_questions_are_refused(assistant, example, question):
    with pytest.raises(UsageError, match="question"):
        assistant.ask(example, question)


def test_batch_keeps_order_isolates_failures_and_classifies_file_once(
    assistant, example, monkeypatch, empty_cache
):
    classify_windows = Mock(wraps=recording.classify_windows)
    monkeypatch.setattr(recording, "classify_windows", classify_windows)
    rows = [
        (example, "Can you hear an alarm?"),
        ("absent.mp4", "What?"),
        (example, "Can you see a house?"),
        (example, None),
        (None, "What?"),
        ("", "What?"),
        (example, "Can you hear thunder?"),
    ]
    results = list(assistant.ask_batch({"media": m, "question": q} for m, q in rows))
    prefixes = [getattr(result, "answer", "failed")[:2] for result in results]
    assert prefixes == ["Ye", "fa", "Ye", "fa", "fa", "fa", "No"]
    assert results[5].error == 'Row 6 has no "media".'
    assert classify_windows.call_count == 1


def test_importing_harken_loads_no_torch():
    code = "import sys, harken, harken.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_speaker_is_not_reported_as_visible_without_video(
    assistant, example_sound, write_media_file
):
    for path in (
        write_media_file("voice.m4a", {0: example_sound}),
        write_media_file("black.mp4", {0: example_sound}, [0]),
    ):
        answer = assistant.ask(path, "Is there a person in the video?").answer
        assert "no picture" in answer
        assert "I see" not in answer
