"""Results for truncated, damaged, growing and multi-track files."""

import json
import logging
import shutil
from dataclasses import asdict

import av
import numpy as np
import pytest

from harken import HarkenError

ALARM_QUESTION = "Can you hear an alarm?"
CAVEAT = "Only part of the file could be analysed"


@pytest.fixture
def write_tracks(tmp_path):
    def write(*tracks):
        path = tmp_path / "tracks.mkv"
        with av.open(path, "w") as output:
            streams = [output.add_stream("pcm_s16le", 16000, layout="mono") for _ in tracks]
            for offset in range(0, len(tracks[0]), 1600):
                for stream, samples in zip(streams, tracks, strict=True):
                    block = samples[None, offset : offset + 1600].copy()
                    frame = av.AudioFrame.from_ndarray(block, "fltp", "mono")
                    frame.sample_rate, frame.pts = 16000, offset
                    output.mux(stream.encode(frame))
        return path

    return write


def test_denial_about_a_truncated_file_is_qualified(assistant, truncated_example, caplog):
    conversation = assistant.chat(truncated_example)
    streamed_text = "".join(conversation.stream(ALARM_QUESTION))
    answer = conversation.last
    assert answer.answer == streamed_text and answer.cannot_tell
    assert answer.answer.startswith("No") and CAVEAT in answer.answer
    assert answer.warnings[0].startswith(f"{truncated_example}: ")
    assert json.loads(json.dumps(asdict(answer)))["warnings"] == answer.warnings

    confirmation = conversation.ask("Is anyone talking?")
    assert confirmation.answer.count(CAVEAT) == 1 and not confirmation.cannot_tell
    assert [r.message for r in caplog.records if r.levelno == logging.WARNING] == answer.warnings

    rows = [{"media": truncated_example, "question": ALARM_QUESTION}]
    assert list(assistant.ask_batch(rows)) == [answer]


def test_complete_file_has_no_warning_or_caveat(assistant, example):
    answer = assistant.ask(example, "Can you hear thunder?")
    assert answer.warnings == [] and not answer.cannot_tell and "Only" not in answer.answer


def test_warnings_are_cached_without_the_file_name(assistant, example, truncated_example):
    padded = truncated_example.with_name("padded.mp4")
    padded.write_bytes(truncated_example.read_bytes().ljust(example.stat().st_size, b"\0"))
    warnings = assistant.listen(padded, speech=False).warnings
    assert warnings and assistant.listen(padded, speech=False).warnings == warnings
    copy = shutil.copy(padded, padded.with_name("copy.mp4"))
    expected = [warning.replace("padded.mp4", "copy.mp4") for warning in warnings]
    assert assistant.caption(copy).warnings == expected
    assert assistant.ask(copy, ALARM_QUESTION).cannot_tell


def test_find_searches_a_truncated_file_and_lists_it_as_a_failure(assistant, truncated_example):
    for start, moment_count in [(None, 1), (None, 1), (8, 0), (8, 0)]:  # Each repeat is cached.
        failures = []
        moments = assistant.find(
            truncated_example, "mentions the keys", start=start, on_failure=failures.append
        )
        assert len(moments) == moment_count
        assert [failure.media for failure in failures] == [str(truncated_example)]
    assert assistant.find(truncated_example, "mentions the keys")


def test_silent_default_track_is_replaced_by_one_with_sound(assistant, write_tracks, example_sound):
    path = write_tracks(np.zeros_like(example_sound), example_sound)
    answer = assistant.ask(path, "What is said?")
    (warning,) = answer.warnings
    assert "keys" in answer.answer and "track 2" in warning and "--track" in warning
    for record in (assistant.listen(path), assistant.caption(path)):
        assert record.warnings == [warning] and "Silence" not in str(record)
    for _ in ("uncached", "cached"):
        warnings = []
        assert assistant.find(path, "an alarm", on_warning=warnings.append)
        assert warnings == [warning]
    explicit = assistant.ask(path, ALARM_QUESTION, track=1)
    assert explicit.answer.endswith("Only audio track 1 of 2 was analysed.")
    assert not explicit.sounds and not explicit.cannot_tell


def test_denial_names_the_unanalysed_track(assistant, write_tracks, example_sound):
    path = write_tracks(example_sound[: 4 * 16000], example_sound[6 * 16000 :])
    answer = assistant.ask(path, ALARM_QUESTION)
    assert "track 1 of 2" in answer.answer and answer.cannot_tell
    assert "--track" in answer.warnings[0]


def test_conversation_reopens_a_file_that_grew(assistant, write_media_file, example_sound):
    path = write_media_file("recording.ts", {0: example_sound})
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 4 // 10 // 188 * 188])
    conversation, limited = assistant.chat(path), assistant.chat(path, end=5.5)
    assert conversation.ask(ALARM_QUESTION).answer.startswith("No")
    path.write_bytes(content)
    assert "0:06" in conversation.ask("When?").answer
    answer = conversation.ask(ALARM_QUESTION)
    assert answer.answer.startswith("Yes") and answer.warnings == []
    assert limited.ask(ALARM_QUESTION).answer.startswith("No")


def test_batch_logs_a_warning_once_per_file(assistant, truncated_example, caplog):
    row = {"media": truncated_example, "question": ALARM_QUESTION}
    first, second = assistant.ask_batch([row, row | {"start": 1}])
    assert first.warnings == second.warnings == caplog.messages != []


def test_error_for_a_time_past_the_truncation_names_it(assistant, truncated_example):
    with pytest.raises(HarkenError, match="truncated"):
        assistant.listen(truncated_example, start=9)
    with pytest.raises(HarkenError, match=r"outside 0:00 to .* truncated"):
        assistant.ask(truncated_example, "What do you hear at 0:10?")
