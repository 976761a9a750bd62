import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harken
from harken.correction import load_corrector
from harken.correction.corrector import Corrector, delete_spans
from harken.runtime.weights import SHIPPED_WEIGHTS


def parse_example(example):
    """Return the caption and its deletion mask for text with [bracketed] words."""
    mask, is_deleted = [], False
    for word in example.split():
        is_deleted = is_deleted or word.startswith("[")
        mask.append(is_deleted)
        is_deleted = is_deleted and "]" not in word
    return example.replace("[", "").replace("]", ""), mask


@pytest.fixture(scope="module")
def decode_mask():
    """Return a function that decodes a given prediction in place of the tagger's first one."""
    corrector = Corrector(SHIPPED_WEIGHTS)

    def decode_caption(caption, probabilities):
        corrector.tagger.predict_deletion_probabilities = lambda batch: [
            np.array(
                probabilities if len(tokens) == len(probabilities) else [0] * len(tokens), "f4"
            )
            for tokens in batch
        ]
        return delete_spans(caption, corrector.find_deletion_spans([caption])[0])

    return decode_caption


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("a horn is blowing [and a horn is] being blown", "a horn is blowing"),
        ("a girl is singing a tune on [a tune]", "a girl is singing a tune"),
        ("a short buzz is [followed by a buzz]", "a short buzz"),
        ("a cow moos followed by [a]", "a cow moos"),
        ("a cow moos and [a cow moos]", "a cow moos"),
        ("a cow moos beside [a group of]", "a cow moos"),
        ("a girl taps and shuts [the gate and shuts]", "a girl taps and shuts the gate"),
        ("a bus passes by [a]", "a bus passes by"),
        ("a cow moos for a while [and a]", "a cow moos for a while"),
        ("rain falls, a cow moos [and a cow moos]", "rain falls and a cow moos"),
        ("hail falls on the roof of a glass [roof]", "hail falls on a glass roof"),
        ("a cow moos and a loud bang is [followed by a loud bang]", "a cow moos and a loud bang"),
    ],
)
def test_decoding_moves_range_to_leave_well_formed_caption(decode_mask, prediction, expected):
    assert decode_mask(*parse_example(prediction)) == expected


@pytest.mark.parametrize(
    "prediction",
    [
        pytest.param("a cow moos [and a cow moos] a girl laughs", id="run-on"),
        pytest.param("oil is boiling [and boiling] water is splashing", id="modifier"),
        pytest.param("rain falls, a cow is mooing [and mooing]", id="comma-splice"),
        pytest.param("rain is falling a cow is mooing [and mooing]", id="unpunctuated-list"),
        pytest.param("a girl talks and a cow moos [and a girl talks] and laughs", id="subject"),
        pytest.param("a girl talks and a cow moos [and a girl talks] loudly", id="adverbial"),
        pytest.param("a girl [and a girl] are talking", id="agreement"),
        pytest.param("a horn is blowing [and a horn is blown] by a girl", id="agent"),
        pytest.param("a gate is opening [and a gate is opened] and closed", id="voice"),
        pytest.param("a fan runs at a low speed [and speeds] up", id="noun-and-verb"),
        pytest.param("a girl talks and a boy laughs [and a boy talks]", id="new-event"),
        pytest.param("a fan turns off [and a fan turns on]", id="particle"),
        pytest.param("a cow moos [and another cow moos]", id="another"),
        pytest.param("a cow moos [and a cow moos] again", id="again"),
        pytest.param("a bus passes [and then a bus passes] as well", id="as-well"),
        pytest.param("a cow moos [and a cow moos] at the same time", id="simultaneous"),
        pytest.param("a girl closes a box then opens [and closes the box]", id="shared-object"),
        pytest.param("a gate slams over [and over]", id="idiom"),
        pytest.param("a fan is running and humming [and humming] are present", id="plural-verb"),
        pytest.param("a bang followed by silence [and then a bang]", id="second-occurrence"),
        pytest.param("a girl shuts a gate [with a gate] open", id="complement"),
        pytest.param("a man coughs and a woman talks [and he talks]", id="pronoun"),
        pytest.param("rain falls, a bus is passing by [and passing by]", id="final-particle"),
        pytest.param("wave [after wave] hits the shore", id="reduplication"),
        pytest.param("a rattle is played [with]", id="stranded-preposition"),
        pytest.param("a girl talks [and then a man]", id="ellipsis"),
        pytest.param("a [is a a the]", id="no-content"),
    ],
)
def test_decoding_refuses_deletion_that_damages_caption(decode_mask, prediction):
    caption, mask = parse_example(prediction)
    assert decode_mask(caption, mask) == caption


@pytest.mark.parametrize(
    ("prediction", "is_deleted"),
    [
        ("a cow moos [as it moos] in the distance", True),
        ("a flute is playing [a flute]", True),
        ("people clap and shout [and clapping]", True),
        ("a cow moos [and then a cow moos]", False),
        ("a cow moos and a girl talks [and a cow moos]", False),
    ],
)
def test_low_probability_suffices_only_for_evident_repetition(decode_mask, prediction, is_deleted):
    caption, mask = parse_example(prediction)
    retained = " ".join(word for word, flag in zip(caption.split(), mask, strict=True) if not flag)
    assert decode_mask(caption, 0.1 * np.array(mask)) == (retained if is_deleted else caption)
    assert decode_mask(caption, [0] * len(mask)) == caption


CLAUSES = ["a cow moos", "a cow is mooing", "a girl sings a tune on a tune", "a gate is being shut"]
CONNECTIVES = [" and ", " while ", " and then ", " followed by "]
ENDINGS = ["", " and a", " in the", " followed by a", " and a boy is"]


@given(
    st.lists(st.tuples(st.sampled_from(CONNECTIVES), st.sampled_from(CLAUSES)), min_size=1),
    st.sampled_from(ENDINGS),
    st.randoms(use_true_random=False),
)
def test_any_prediction_keeps_every_event_and_a_complete_ending(decode_mask, parts, ending, rng):
    caption = "".join(map("".join, parts[:5])).removeprefix(parts[0][0]) + ending
    word_count = len(caption.split())
    start, end = sorted(rng.randrange(word_count + 1) for _ in range(2))
    fixed = decode_mask(caption, [start <= index < end for index in range(word_count)])
    vocabulary = load_corrector(None).tagger.vocabulary
    expected_stems = vocabulary.get_content_stems(caption.removesuffix(ending).split())
    assert set(vocabulary.get_content_stems(fixed.split())) >= set(expected_stems)
    open_words = {"a", "the", "and", "while", "then", "followed", "by", "is", "being", "on", "in"}
    assert fixed == caption or fixed.split()[-1] not in open_words


def test_shipped_corrector_deletes_whole_phrases():
    captions = [
        "a bell is ringing and a bell is being rung",
        "a person is playing a song on a song",
    ]
    assert harken.fix(captions) == ["a bell is ringing", "a person is playing a song"]
