from itertools import islice, product
from random import Random

import pytest

import harken
from harken.correction.tokens import tokenize_caption
from harken.errors import UsageError
from harken.metrics.fense import FluencyDetector, normalize_caption
from harken.training.fluency.examples import (
    CLEAN,
    KIND_WEIGHTS,
    OMISSION_RULES,
    FluencyExampleSampler,
    NgramStatistics,
    remove_optional_commas,
)
from harken.training.fluency.task import make_splits
from harken.training.recipe import load_recipe

SUBJECTS = ("a man", "a dog", "a bell", "a baby")
PREDICATES = ("is crying", "is ringing", "sings", "barks in the distance")
EVENTS = [" ".join(event) for event in product(SUBJECTS, PREDICATES)]
CAPTIONS = [
    f"{a} {connective} {b}"
    for a, connective, b in product(EVENTS, ("and", "while"), EVENTS)
    if a != b
]


@pytest.fixture
def settings(tmp_path):
    for name, captions in ("train", CAPTIONS[::2]), ("valid", CAPTIONS[1::2]):
        rows = (f"{number},{caption}" for number, caption in enumerate(captions))
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,caption", *rows]))
    files = ['data.train=["train.csv"]', 'data.valid=["valid.csv"]', "data.leave_out=[]"]
    return [f"data.root={tmp_path}", *files, "data.reported=[]", "data.valid_captions=20"]


def apply_omissions(kind, caption):
    words, ngrams = caption.split(), NgramStatistics(caption.split() for caption in CAPTIONS)
    return {" ".join(words[:a] + words[b:]) for a, b in OMISSION_RULES[kind](words, ngrams)}


def test_omissions_are_ungrammatical():
    caption = "a man sings while a dog barks in the distance"
    assert apply_omissions("missing_conjunction", caption) == {
        "a man sings a dog barks in the distance"
    }
    assert apply_omissions("missing_verb", caption) == {
        "a man while a dog barks in the distance",
        "a man sings while a dog in the distance",
    }
    assert "a man sings while a barks in the distance" in apply_omissions("missing_words", caption)
    truncated = apply_omissions("cut_off", caption)
    assert {"a man sings while", "a man sings while a dog"} <= truncated
    assert "a man sings" not in truncated


def test_list_needs_one_conjunction_and_no_commas():
    caption = "a man sings while a dog sings and a baby sings"
    assert apply_omissions("missing_conjunction", caption) == {caption.replace(" and", "")}
    for text, expected in (
        ("x , y and z", "x y and z"),
        ("x , then y", "x then y"),
        ("x , y", "x , y"),
    ):
        assert remove_optional_commas(text.split()) == expected.split()


def test_every_kind_is_generated_with_exact_mask():
    captions = list(map(tokenize_caption, CAPTIONS))
    examples = list(
        islice(FluencyExampleSampler(captions, Random(0)).generate_examples([captions], 0), 600)
    )
    assert {example.kind for example in examples} == set(KIND_WEIGHTS)
    for kind, words, error_mask in examples:
        assert any(error_mask) == (kind != CLEAN)
        unmarked = [
            word for word, is_error in zip([*words, ""], error_mask, strict=True) if not is_error
        ]
        if kind not in OMISSION_RULES:
            assert " ".join(unmarked).strip() in CAPTIONS


def test_reported_captions_are_excluded_from_training(settings, tmp_path):
    def make_training_texts(*overrides):
        data = load_recipe("fluency", [*settings, "data.mixed=300", *overrides]).data
        return {normalize_caption(" ".join(e.words)) for e in make_splits(data, Random(0))[0]}

    reported = make_training_texts()
    (tmp_path / "reported.csv").write_text("\n".join(["caption", *map(str.title, reported)]))
    assert not reported & make_training_texts('data.reported=["reported.csv"]')


def test_validation_requires_unseen_captions(settings):
    data = load_recipe("fluency", [*settings, 'data.valid=["train.csv"]']).data
    with pytest.raises(UsageError, match=r"data\.valid"):
        make_splits(data, Random(0))


def test_trained_detector_loads_and_detects_errors(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    settings += ["data.mixed=320", "train.batch_size=8", "train.learning_rate=4e-3", "model.rank=4"]
    run_directory = harken.train("fluency", settings, out=tmp_path / "run")
    # Equal lengths, because an untrained detector's odds increase with length.
    captions = ["a dog sings and a man is crying", "a dog sings and a dog sings and"]
    fluent_odds, disfluent_odds = (
        error / (1 - error)
        for error in FluencyDetector(run_directory).predict_error_probabilities(captions)
    )
    assert disfluent_odds > 3 * fluent_odds
