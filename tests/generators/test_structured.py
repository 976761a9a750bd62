import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.spans import Span
from harken.generators.answer import AnswerForm
from harken.generators.query import QueryPlan, QuestionType, Relation
from harken.generators.structured.findings import AudioEvidence, Finding
from harken.generators.structured.metadata import generate_metadata_answer
from harken.generators.structured.sounds import generate_sound_answer
from harken.media import Media
from harken.records import Sound

BARKS = Finding("a dog barking", [Sound("bark", time, time + 1, 0.9) for time in (2, 5)])
RAIN = Finding("rain", [Sound("rain", 0, 10, 0.8)])
THUNDER = Finding("thunder")


def generate_text(question_type, form, relation, *findings):
    plan = QueryPlan("", QuestionType(question_type), AnswerForm(form), relation=Relation(relation))
    return generate_sound_answer(plan, AudioEvidence([RAIN, BARKS], findings), Span(0, 10)).text


@pytest.mark.parametrize(
    ("plan", "findings", "expected"),
    [
        (("sounds", "open", ""), [], "I hear rain and a dog barking."),
        (("last", "open", ""), [], "The last sound is a dog barking at 0:02."),
        (("presence", "choice", ""), [THUNDER, RAIN], "I hear rain from 0:00 to 0:10, but not"),
        (("presence_all", "yes_no", ""), [RAIN, THUNDER], "No, I don't hear thunder."),
        (("count", "count", ""), [BARKS], "I hear a dog barking twice, at 0:02 and 0:05."),
        (("count", "choice", ">"), [RAIN, BARKS], "A dog barking. I hear rain once, and"),
        (("duration", "choice", ">"), [BARKS, RAIN], "Rain. "),
        (("offset", "time", ""), [BARKS], "I hear a dog barking until 0:06."),
        (("throughout", "yes_no", ""), [RAIN], "Yes, "),
        (("order", "yes_no", "<"), [BARKS, RAIN], "No, I hear rain first, then a dog barking."),
        (("order", "yes_no", "="), [BARKS, RAIN], "Yes, "),
        (("order", "open", ">"), [RAIN], "After rain, I hear a dog barking at 0:02."),
        (("property", "yes_no", ""), [RAIN], "I can't tell"),
    ],
)
def test_sound_answer(plan, findings, expected):
    assert generate_text(*plan, *findings).startswith(expected)


@given(st.floats(0.3, 500), st.floats(0.3, 500))
def test_a_comparison_and_its_reverse_are_never_both_true(first_seconds, second_seconds):
    first = Finding("rain", [Sound("rain", 0, first_seconds, 0.9)])
    second = Finding("wind", [Sound("wind", 0, second_seconds, 0.9)])
    pairs = (first, second), (second, first)
    assert any(generate_text("duration", "yes_no", ">", *pair).startswith("No") for pair in pairs)


def test_low_score_is_called_weak_evidence_and_yields_to_other_modalities():
    evidence = AudioEvidence([], [Finding("a cat", [Sound("cat", 0, 4, 0.1)])])
    plan = QueryPlan("Is there a cat?", QuestionType.PRESENCE, AnswerForm.YES_NO)
    answer = generate_sound_answer(plan, evidence, Span(0, 10))
    assert "weak evidence" in answer.text and "I think" not in answer.text and answer.is_provisional


@pytest.mark.parametrize(
    ("question_type", "expected"),
    [
        ("file_duration", "The video is 2 seconds long."),
        ("resolution", "The picture is square, 32 by 32 pixels."),
        ("frame_rate", "The video has 25 frames per second."),
        ("tracks", "The file has 1 audio track and a picture."),
        ("file_format", "with h264 video and mono aac audio at 16000 Hz."),
    ],
)
def test_metadata_answer(write_media_file, make_tone, question_type, expected):
    path = write_media_file("a.mp4", {0: make_tone(2)}, [index / 25 for index in range(50)])
    plan = QueryPlan("", QuestionType(question_type))
    assert generate_metadata_answer(plan, Media(path)).text.endswith(expected)
