"""Long recordings, spans, and the caching of their analysis."""

from dataclasses import replace

import numpy as np
import pytest

from harken.analysis.sound.detection import detect_sounds
from harken.assistant.generators import VisualGenerator
from harken.assistant.planner import plan_query
from harken.errors import MediaError, UsageError
from harken.media import RATE, Media
from harken.progress import watching

SPEECH_START, ALARM_START = 20, 140


class CancelledError(Exception):
    pass


@pytest.fixture
def long_video(write_media_file, example_sound):
    """The example's words at 0:21 and its alarm at 2:20. Frames are 5 s apart."""
    sound = np.zeros(160 * RATE, "f4")
    sound[SPEECH_START * RATE :][: 4 * RATE] = example_sound[: 4 * RATE]
    sound[(ALARM_START - 2) * RATE :][: 8 * RATE] = example_sound[4 * RATE : 12 * RATE]
    return write_media_file("long.mov", {0: sound}, times=np.arange(0, 160, 5), audio="pcm_s16le")


def forbid_decoding(monkeypatch):
    for name in ("sound", "frames"):
        monkeypatch.setattr(Media, name, lambda *_, **__: pytest.fail("decoded again"))


def test_chunked_detection_equals_unchunked_detection(assistant, write_media_file, example_sound):
    sound = np.zeros(80 * RATE, "f4")
    sound[72 * RATE :][: 6 * RATE] = example_sound[5 * RATE : 11 * RATE]
    recording = assistant.open_recording(
        write_media_file("a.wav", {0: sound}, audio="pcm_s16le"), remember=False
    )
    unchunked = detect_sounds(
        recording.media.sound(), assistant.models.analysers.sound_classifier.model
    )
    assert recording.detect_sounds().step_scores == pytest.approx(unchunked.step_scores, abs=0.02)
    assert recording.detect_sounds().active_window_count == unchunked.active_window_count == 2


@pytest.mark.parametrize(
    ("question", "time"),
    [
        ("When does the alarm go off?", "2:20"),
        ("When does someone mention the keys?", "0:21"),
        ("What is said about the kitchen table?", "0:21"),
    ],
)
def test_answer_contains_event_timestamp(assistant, long_video, question, time):
    assert time in assistant.ask(long_video, question).answer


@pytest.mark.parametrize(
    ("question", "min_time", "max_time"),
    [
        ("What is on the screen when the alarm rings?", 135, 145),
        ("What do you see when he mentions the keys?", 20, 24),
        ("What colour is it at 1:10?", 65, 74),
        ("What is shown in the last minute?", 100, 160),
    ],
)
def test_question_selects_frame_times(assistant, long_video, question, min_time, max_time):
    # A frame's time is when it first appears, up to 5 s before the sampled time.
    recording = assistant.open_recording(long_video)
    plan = plan_query(question, recording, [], assistant.models)
    generator = VisualGenerator(plan, recording.select_span(plan.span), [], assistant.models)
    times = generator.generate_answer(generator.retrieve_evidence()).frames
    assert min_time <= min(times) and max(times) <= max_time


def test_general_question_samples_full_duration(assistant, long_video):
    answer = assistant.ask(long_video, "What happens in this video?")
    # The frame sampled at 2:27 is dropped as a duplicate of the one at 2:00.
    assert answer.frames[0] < 20 and answer.frames[-1] >= 120 and "kitchen table" in answer.answer


def test_timestamp_selects_span_that_follow_ups_inherit(assistant, long_video):
    conversation = assistant.chat(long_video)
    assert conversation.ask("Can you hear an alarm at 2:22?").answer.startswith("Yes")
    assert "2:20" in conversation.ask("When?").answer
    answer = conversation.ask("And at 0:22?").answer
    assert answer == "I don't hear an alarm. This answer covers 0:18 to 0:26."
    answer = conversation.ask("Can you hear an alarm at 1:10?").answer
    assert answer == "No, this part is silent. This answer covers 1:06 to 1:14."
    with pytest.raises(UsageError, match="outside 0:00 to 2:40"):
        conversation.ask("What is said at 12:30?")


def test_start_and_end_select_span_and_keep_absolute_times(assistant, long_video):
    early = assistant.listen(long_video, start=19, end="0:30")
    assert [segment.text for segment in early.speech] == ["I left the keys on the kitchen table."]
    late = assistant.listen(long_video, start="2:21")
    assert not late.speech and late.sounds and all(s.start >= 141 for s in late.sounds)
    with pytest.raises(MediaError, match="ends at 2:40"):
        assistant.listen(long_video, start="3:00")
    with pytest.raises(UsageError, match="must come after"):
        assistant.listen(long_video, start=30, end=20)


def test_cancelled_analysis_resumes_from_cache(assistant, long_video, empty_cache, monkeypatch):
    def cancel_halfway(stage, fraction):
        if stage == "Listening" and fraction > 0.4:
            raise CancelledError

    cancelled = assistant.open_recording(long_video)
    with watching(cancel_halfway), pytest.raises(CancelledError):
        cancelled.listen(speech=False)
    fractions = []
    with watching(lambda _, fraction: fractions.append(fraction)):
        resumed = assistant.listen(long_video, speech=False)
    assert fractions[0] > 0.4 and fractions[-1] == 1
    assert cancelled.listen(speech=False) == resumed


def test_analysis_can_be_cancelled_within_a_chunk(assistant, write_media_file, example_sound):
    def cancel_midway(stage, fraction):
        if stage == "Listening" and 0 < fraction < 1:
            raise CancelledError

    path = write_media_file("short.mp4", {0: np.tile(example_sound, 3)})
    with watching(cancel_midway), pytest.raises(CancelledError):
        assistant.open_recording(path, remember=False).listen(speech=False)


def test_second_conversation_uses_only_cached_analysis(
    assistant, example, empty_cache, monkeypatch
):
    questions = ["What does he say?", "What colour is the house?"]
    first = list(map(assistant.chat(example).ask, questions))
    forbid_decoding(monkeypatch)
    for analyser in (
        assistant.models.analysers.vision_encoder,
        assistant.models.analysers.transcriber,
    ):
        monkeypatch.setitem(vars(analyser), "model", None)
    assert list(map(assistant.chat(example.read_bytes()).ask, questions)) == [
        replace(answer, media="<bytes>") for answer in first
    ]


def test_disabled_caching_writes_nothing(assistant, example, empty_cache):
    assert assistant.listen(example, speech=False, remember=False).sounds
    assert not empty_cache.directory.exists()


def test_conversation_resumes_from_history(assistant, example):
    conversation = assistant.chat(example)
    history = [
        (question, conversation.ask(question).answer)
        for question in ("Can you hear an alarm?", "When?")
    ]
    resumed = assistant.start_conversation(assistant.open_recording(example), history)
    assert resumed.ask("For how long?") == conversation.ask("For how long?")
    assert "alarm" in resumed.last.answer
