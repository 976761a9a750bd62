import csv
import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harken
from harken.errors import FormatError, UsageError
from harken.evaluation.results import format_scores_json, format_scores_table
from harken.metrics.fense import split_words_and_pauses

REFERENCES = ["a dog is barking", "A dog barks loudly."]
FLUENT_CAPTIONS = [
    "a dog barks",
    "a man speaks and a woman speaks",
    "A man speaks, a dog barks.",
    "Rain falls. Thunder rumbles in the distance.",
    "humming of an engine with people talking",
    "a man speaks followed by a loud burst and then a man speaks again",
]
DISFLUENT_CAPTIONS = [
    "a man speaks and a",
    "a bell rings in the",
    "music plays followed by music playing",
    "birds chirp in the background in the background",
    "a man is speaking a dog is barking",
    "food sizzles and a woman",
    "a car passes by and a is in the background",
    "",
]


def score_fense(captions, references, **options):
    return harken.score(captions, references, metrics="fense", per_item=True, **options)


def test_detector_flags_extra_and_missing_words():
    errors = dict(
        zip(
            FLUENT_CAPTIONS + DISFLUENT_CAPTIONS,
            harken.fluency_errors(FLUENT_CAPTIONS + DISFLUENT_CAPTIONS),
            strict=True,
        )
    )
    assert [caption for caption, error in errors.items() if error > 0.9] == DISFLUENT_CAPTIONS


def test_detector_ignores_case_spacing_and_unicode_form():
    variants = [
        "a dog's bark and a caf\xe9",
        "\ufeff A  DOG\u2019S\xa0bark &\na cafe\u0301.\r\n",
    ]
    first, second = harken.fluency_errors(variants)
    assert first == second
    assert harken.fluency_errors(variants[0]) == [pytest.approx(first, abs=1e-5)]
    assert harken.fluency_errors([]) == []


@given(st.text(st.sampled_from("aB '.,;-&\n\u2014") | st.characters()))
def test_pauses_occur_singly_between_words(text):
    words = split_words_and_pauses(text)
    assert "," not in words[:1] + words[-1:] and ", ," not in " ".join(words)


@pytest.mark.parametrize(("captions", "error"), [(None, UsageError), (["a", 3], FormatError)])
def test_non_text_input_raises(captions, error):
    with pytest.raises(error, match="captions"):
        harken.fluency_errors(captions)


def test_score_is_mean_cosine_times_penalty():
    hypotheses = [
        "A dog is barking!",
        "a dog is barking",
        "a dog is barking",
        "a dog barks and a",
        "...",
    ]
    scores = score_fense(
        hypotheses, [REFERENCES[:1], REFERENCES[1:], REFERENCES, REFERENCES, REFERENCES]
    )
    identical, similar, both, penalized, empty = scores.items
    assert identical.fense == identical.fense_no_penalty == pytest.approx(1, abs=1e-5)
    assert 0.7 < similar.fense < 0.95 and both.fense == pytest.approx(
        (identical.fense + similar.fense) / 2
    )
    assert (
        penalized.fense == pytest.approx(penalized.fense_no_penalty / 10) and penalized.fense > 0.07
    )
    assert empty.fense_no_penalty == 0
    assert scores.fense == pytest.approx(np.mean([item.fense for item in scores.items]))


def test_protocol_does_not_remove_dangling_article():
    coco, dstc7 = (
        score_fense(["a dog barks a"], [REFERENCES], protocol=name) for name in ("coco", "dstc7")
    )
    assert coco.fense == dstc7.fense < 0.1


def test_fense_combines_with_other_metrics_and_options():
    scores = harken.score(
        ["a dog barks", "it rains"],
        [REFERENCES, ["it rains", "a bell rings"]],
        metrics="rouge,FENSE-no-penalty",
        first_reference=True,
        per_item=True,
        compare=["a dog barks and a", "it rains and the"],
    )
    assert scores.items[1].fense == pytest.approx(1, abs=1e-5)
    assert scores.comparison["fense"].difference > 0.7 > scores.comparison["fense"].other
    assert "|fense:harken-variant-" in scores.signature
    assert set(json.loads(format_scores_json(scores))["items"][0]) >= {"fense", "fense_no_penalty"}
    header, first_row = format_scores_table(scores).splitlines()[:2]
    assert header.split() == ["rouge_l", "fense", "fense_no_penalty"]
    assert len(header) == len(first_row)


def test_similarity_correlates_with_published_scores(data_directory):
    path = data_directory / "captions/published_scores/conette_audiocaps.csv"
    with path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[-60:]
    references = [[row[f"caption_{number}"] for number in range(1, 6)] for row in rows]
    items = score_fense([row["caption_predicted"] for row in rows], references).items
    actual = [item.fense_no_penalty for item in items]
    expected = [float(row["sbert_sim"]) for row in rows]
    assert np.corrcoef(actual, expected)[0, 1] > 0.88


def test_similarity_ranks_matching_references_first():
    hypotheses = ["a puppy yaps", "an automobile drives past", "a crowd claps", "it is pouring"]
    references = ["a dog barks", "a car goes by", "an audience applauds", "heavy rain falls"]
    pairs = list(product(hypotheses, references))
    items = score_fense(*zip(*pairs, strict=True)).items
    similarities = np.reshape([item.fense_no_penalty for item in items], (4, 4))
    assert similarities.argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_start_of_long_text_affects_similarity_and_detector():
    ending = " and rain falls" * 40  # 120 tokens.
    hypotheses = ["a dog barks" + ending, "an orchestra tunes its violins" + ending]
    identical, different = score_fense(hypotheses, [hypotheses[:1]] * 2).items
    assert identical.fense_no_penalty == pytest.approx(1, abs=1e-5)
    assert different.fense_no_penalty < 0.95
    ending = ". ".join(FLUENT_CAPTIONS * 3)
    first, second = harken.fluency_errors([f"{start} {ending}" for start in ("A", "A of the in a")])
    assert second > first


def test_text_at_token_limit_is_scored():
    text = "rain " * 510
    assert score_fense([text], [[text]]).fense_no_penalty == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        harken.fluency_errors,
        lambda text: score_fense([text], [REFERENCES]),
        lambda text: score_fense(["rain"], [["it rains", text]]),
        lambda text: score_fense(["rain"], [REFERENCES], compare=[text]),
    ],
    ids=["detector", "hypothesis", "reference", "baseline"],
)
def test_text_over_token_limit_raises(function):
    with pytest.raises(FormatError, match=r"^The text that starts 'rain rain .* 513 tokens.* 512"):
        function("rain\n" * 511)
