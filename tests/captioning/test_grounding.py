import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.sound.labels import load_labels
from harken.captioning.grounding import (
    UNCLEAR_CAPTION,
    load_template_clauses,
    parse_claims,
    parse_phases,
    select_supported_caption,
)

MALE_SPEECH = "male speech, man speaking"


def select_caption(candidates, rare_labels=(), **scores):
    all_scores = dict.fromkeys(load_labels(), 0.01) | scores
    return select_supported_caption(candidates, all_scores, rare_labels)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A man is talking while dogs barked.", [{MALE_SPEECH, "bark"}]),
        (
            "Thunder, followed by rain and then a man's voice",
            [{"thunder"}, {"rain"}, {MALE_SPEECH}],
        ),
        ("the wind howls", [{"wind"}]),
        ("a dog howls", [{"howl"}]),
        ("a train whistles and birds sing", [{"train horn", "chirp, tweet"}]),
        ("someone whistles and sings", [{"whistling", "singing"}]),
        ("ringing", [{"bell", "alarm"}]),
    ],
)
def test_claims_are_parsed_in_order(caption, expected):
    phases = parse_phases(caption)
    assert [{name for claim in phase for name in claim.labels} for phase in phases] == expected


def test_unknown_sound_has_no_label_and_distant_sound_is_faint():
    claims = parse_claims("a dog barks in the distance as someone yawns")
    assert [(claim.labels, claim.is_faint) for claim in claims] == [(("bark",), True), ((), False)]


def test_every_label_has_a_template_clause_that_claims_it():
    assert load_template_clauses().keys() == load_labels().keys()
    for name, clause in load_template_clauses().items():
        assert {name in claim.labels for claim in parse_claims(clause)} == {True}, clause


@given(st.lists(st.sampled_from(sorted(load_template_clauses().values())), min_size=1, max_size=4))
def test_joining_clauses_preserves_their_claims(clauses):
    expected = [claim for clause in clauses for claim in parse_claims(clause)]
    assert parse_claims(" and ".join(clauses)) == expected
    assert len(parse_phases(" followed by ".join(clauses))) == len(clauses)


def test_caption_with_an_undetected_label_is_skipped():
    candidates = ["a dog barks and a man speaks", "it is loud", "a dog barks loudly", "a dog barks"]
    assert select_caption(candidates, bark=0.9, dog=0.9) == "a dog barks loudly"


def test_unverifiable_descriptions_of_speech_are_skipped():
    candidates = ["someone gives a speech", "people talk in a foreign language", "people talk"]
    assert select_caption(candidates, speech=0.9) == "people talk"


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"engine": 0.7, "chainsaw": 0.5}, "an engine runs"),
        ({"engine": 0.7, "chainsaw": 0.65}, "a chainsaw runs"),
        ({"engine": 0.45, "chainsaw": 0.45}, "a chainsaw runs"),
        ({"wind": 0.2, "scissors": 0.3}, f"{UNCLEAR_CAPTION}, possibly scissors cutting"),
    ],
)
def test_rare_label_requires_a_confident_or_top_score(scores, expected):
    candidates = ["a chainsaw runs", "wind blows", "an engine runs"]
    assert select_caption(candidates, ["chainsaw", "scissors"], **scores) == expected


def test_ambiguous_word_requires_only_one_of_its_labels():
    assert select_caption(["loud ringing"], alarm=0.5) == "loud ringing"


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (0.9, "a dog barks"),
        (0.2, f"{UNCLEAR_CAPTION}, possibly a dog barking"),
        (0.05, UNCLEAR_CAPTION),
    ],
)
def test_fallback_states_or_hedges_the_top_label(score, expected):
    assert select_caption(["rain falls"], animal=score, dog=score, bark=score) == expected
