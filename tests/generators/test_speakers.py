import pytest

from harken.generators.answer import AnswerForm
from harken.generators.query import QueryPlan, Relation
from harken.generators.structured.speakers import generate_speaker_count_answer
from harken.records import Speech

COUNT_PLAN = QueryPlan("How many people speak?", form=AnswerForm.COUNT)


def make_segments(*speakers):
    return [Speech(5 * i, 5 * i + 4, "Hi.", speaker=speaker) for i, speaker in enumerate(speakers)]


def test_the_count_names_each_speakers_first_segment():
    speech = make_segments(1, None, 2, 1)
    answer = generate_speaker_count_answer(COUNT_PLAN, speech)
    assert (
        answer.text == "I can tell 2 speakers apart: speaker 1 from 0:00 and speaker 2 from 0:10."
    )
    assert answer.speech == (speech[0], speech[2])


def test_a_comparison_gets_a_verdict():
    plan = QueryPlan("", form=AnswerForm.YES_NO, relation=Relation.GREATER, quantity=1)
    assert (
        generate_speaker_count_answer(plan, make_segments(1, 1)).text == "No, I hear one speaker."
    )
    assert generate_speaker_count_answer(plan, make_segments(1, 2)).text.startswith("Yes, ")


@pytest.mark.parametrize("speakers", [(), (None,)])
def test_it_abstains_without_speakers(speakers):
    assert generate_speaker_count_answer(COUNT_PLAN, make_segments(*speakers)).cannot_tell
