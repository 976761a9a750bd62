"""Verification, and the fallback between modalities, on answers that no model wrote."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.assistant.composition import compose_answer, merge_parts
from harken.assistant.verification import split_sentences, verify_answer
from harken.generators.answer import GeneratedAnswer
from harken.generators.query import Modality, QueryPlan, QuestionType
from harken.records import OcrText, Speech

SPEECH = (Speech(1, 2, "Hello there."), Speech(2, 4, "It costs $120."))
ABSTENTION = GeneratedAnswer("I can't tell.", cannot_tell=True)
DENIAL = GeneratedAnswer("No, I don't hear a cat.", is_negative=True, is_provisional=True)
CONFIRMATION = GeneratedAnswer("Yes, I see a cat.")


def test_sentences_end_outside_quotations():
    text = 'Yes. At 0:01: "Hello there. It costs $1.50." I hear rain.'
    expected = ["Yes.", 'At 0:01: "Hello there. It costs $1.50."', "I hear rain."]
    assert split_sentences(text) == expected


@given(st.text('ab .?"\n'))
def test_splitting_loses_no_text(text):
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())


def test_quotations_from_the_evidence_pass():
    text = 'At 0:01: "Hello there. It costs $120." The screen shows "EXIT".'
    answer = GeneratedAnswer(text, speech=SPEECH, ocr_text=(OcrText(0, "EXIT"),))
    assert verify_answer(answer) == answer


def test_invented_quotation_is_dropped_or_becomes_an_abstention():
    answer = verify_answer(GeneratedAnswer('I hear a man. He says "no words."', speech=SPEECH))
    assert (answer.text, answer.cannot_tell) == ("I hear a man.", False)
    answer = verify_answer(GeneratedAnswer('Someone says, "It costs $99."', speech=SPEECH))
    assert answer.cannot_tell and "99" not in answer.text


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([ABSTENTION, CONFIRMATION], CONFIRMATION),
        ([DENIAL, CONFIRMATION], CONFIRMATION),
        ([DENIAL, ABSTENTION], DENIAL),
        ([ABSTENTION, DENIAL], ABSTENTION),
    ],
)
def test_next_modality_is_tried_before_abstaining(candidates, expected):
    assert list(compose_answer(QueryPlan("Is there a cat?"), candidates, [])) == [expected]


def test_conclusive_answer_leaves_later_modalities_untouched():
    candidates = iter([CONFIRMATION, DENIAL])
    assert list(compose_answer(QueryPlan("Is there a cat?"), candidates, [])) == [CONFIRMATION]
    assert list(candidates) == [DENIAL]


def test_description_omits_abstentions_and_streams_each_modality():
    plan = QueryPlan("Describe it.", QuestionType.DESCRIPTION)
    candidates = iter([ABSTENTION, CONFIRMATION, DENIAL])
    assert next(compose_answer(plan, candidates, [])) == CONFIRMATION
    assert list(candidates) == [DENIAL]


def compose_text(candidates, modalities):
    plan = QueryPlan("A question?", modalities=modalities)
    return merge_parts(list(compose_answer(plan, candidates, []))).text


def test_sound_denial_is_retained_beside_speech_and_a_visual_denial():
    spoken = GeneratedAnswer("Twice.", speech=SPEECH)
    text = compose_text([DENIAL, spoken], (Modality.SOUND, Modality.SPEECH))
    assert text == "Twice. In the recording itself, I don't hear a cat."
    visual = GeneratedAnswer("No, I don't see a cat.", frames=(1,), is_negative=True)
    text = compose_text([DENIAL, visual], (Modality.SOUND, Modality.VISUAL))
    assert text == "No, I don't hear a cat. The picture doesn't show it either."


def test_supplement_follows_only_an_abstention():
    supplement = GeneratedAnswer("It is 2 MB.", cannot_tell=True, is_supplement=True)
    assert compose_text([ABSTENTION, supplement], ()) == "I can't tell. It is 2 MB."
    assert compose_text([DENIAL, supplement], ()) == DENIAL.text
