"""Questions about the words that the gate takes for questions about sounds or the file."""

import pytest
from PIL import Image

import harken
from harken.assistant.planner import Turn, plan_query
from harken.generators.query import Modality
from harken.records import Speech

TRANSCRIPT = [
    Speech(0, 3, "The soup has to simmer for 20 minutes.", speaker=1),
    Speech(3, 6, "The battery lasts 31 hours. The pot is 30 centimetres wide.", speaker=1),
    Speech(6, 9, "The fireworks start at 9.", speaker=2),
    Speech(9, 12, "The brochure will be printed in Polish.", speaker=2),
]


@pytest.fixture(scope="module")
def default_assistant():
    return harken.Harken()


@pytest.fixture
def recording(default_assistant, example_sound, write_media_file):
    recording = default_assistant.open_recording(write_media_file("talk.m4a", {0: example_sound}))
    recording.transcribe = lambda: (TRANSCRIPT, "en")
    return recording


def test_transcript_answers_before_a_denial_or_a_file_property(default_assistant, recording):
    def ask_question(question):
        return default_assistant.start_conversation(recording).ask(question)

    assert ask_question("how long does it simmer").answer.startswith("20 minutes.")
    assert ask_question("how long does the battery last").answer.startswith("31 hours.")
    assert ask_question("how wide is the pot").answer.startswith("30 centimetres.")
    assert "2 speakers" in ask_question("how many people speak").answer
    assert ask_question("what language will the brochure be in").answer.startswith("Polish.")
    assert ask_question("what language is this").answer == "The language is English."
    answer = ask_question("when do the fireworks start").answer
    assert answer.endswith("start at 9.\" In the recording itself, I don't hear fireworks.")
    answer = ask_question("how long is the interval")
    assert answer.cannot_tell and answer.answer.endswith("The recording is 12 seconds long.")


@pytest.mark.parametrize(
    "question", ["how long is it", "how long's this video", "how big is the file", "any barking?"]
)
def test_plain_question_needs_no_transcript(default_assistant, recording, question):
    plan = plan_query(question, recording, [], default_assistant.models)
    assert Modality.SPEECH not in plan.modalities


def test_duration_follow_up_refers_to_the_previous_fact(default_assistant, recording):
    models = default_assistant.models
    history = [Turn(plan_query("who has to write the report", recording, [], models), "Peter.")]
    plan = plan_query("how long can it be", recording, history, models)
    assert plan.modalities[0] == Modality.SPEECH


def test_transcript_answers_after_the_picture_abstains(assistant, example):
    answer = assistant.ask(example, "Where did he leave the keys?")
    assert "kitchen table" in answer.answer
    assert not answer.cannot_tell


def test_description_of_a_photograph_leaves_out_sound(assistant, tmp_path):
    Image.new("RGB", (64, 64), "red").save(path := tmp_path / "scan.png")
    plan = plan_query("Describe this.", assistant.open_recording(path), [], assistant.models)
    assert plan.modalities == (Modality.VISUAL, Modality.OCR)
