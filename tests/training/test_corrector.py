import json
from itertools import product

import numpy as np
import pytest
import torch

import harken
from harken.correction.tagger import EARLY_EXIT_LOGIT, Tagger
from harken.correction.tokens import tokenize_caption
from harken.runtime.weights import SHIPPED_WEIGHTS
from harken.training.corrector.examples import load_caption_splits, load_clean_captions
from harken.training.corrector.recipe import Data
from harken.training.corrector.task import compute_tagging_scores, convert_tagger_to_torch
from harken.training.recipe import load_recipe

SUBJECTS = ("a dog", "a man", "the wind", "a bell", "a woman")
VERBS = ("sings", "is singing", "howls", "is howling", "moves", "is moving")
CAPTIONS = [
    " ".join(p) for p in product(SUBJECTS, VERBS, ("", "and a door opens", "in the distance"))
]


@pytest.fixture
def settings(tmp_path):
    rows = [f"{n},{caption}\n" for n, caption in enumerate(CAPTIONS)]
    (tmp_path / "valid.csv").write_text("".join(["youtube_id,caption\n", *rows[1::10]]))
    del rows[1::10]
    (tmp_path / "train.csv").write_text("".join(["youtube_id,caption\n", *rows]))
    files = ['data.train=["train.csv"]', 'data.valid=["valid.csv"]', "data.leave_out=[]"]
    return [f"data.root={tmp_path}", *files, "model.width=16", "model.embedding=16"]


def test_trained_corrector_deletes_incomplete_ending(settings, tmp_path):
    overrides = ["data.mixed=2500", "train.batch_size=32", "train.learning_rate=0.02"]
    run_directory = harken.train("corrector", settings + overrides, out=tmp_path / "run")
    assert json.loads((run_directory / "metrics.jsonl").read_text())["accuracy"] > 0.9
    assert harken.fix(["a dog howls and a"], model=run_directory) == ["a dog howls"]


def test_paper_recipe_has_three_layers_and_no_hints(settings, tmp_path):
    run_directory = harken.train(
        "corrector-paper", [*settings, "train.max_steps=2"], out=tmp_path / "run"
    )
    tagger = Tagger(run_directory)
    assert (len(tagger.vocabulary.feature_sizes), len(tagger.layers), tagger.has_shortcut) == (
        1,
        3,
        False,
    )
    assert tagger.predict_deletion_probabilities([("a", "dog")])[0] == pytest.approx(0.5, abs=0.2)


def test_one_text_file_suffices_for_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").write_text("\n".join(CAPTIONS))
    overrides = ["data.train=mine.txt", "data.mixed=100", "model.width=8", "train.max_steps=2"]
    run_directory = harken.train("corrector", overrides, out=tmp_path / "run")
    assert Tagger(run_directory).vocabulary.stems["howling"] == "howl"
    (train,), (valid,) = load_caption_splits(load_recipe("corrector", overrides).data)
    assert len(valid) == 5
    assert sorted(train + valid) == sorted(map(tokenize_caption, CAPTIONS))


@pytest.mark.parametrize("name", ["corrector", "corrector-paper", "fluency"])
def test_auxiliary_files_are_optional_with_custom_training_files(name, tmp_path):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos" / "videos.csv").write_text("source_id\n")
    data = load_recipe(name, [f"data.root={tmp_path}", 'data.train=["mine.csv"]']).data
    assert (data.valid, data.leave_out) == ([], ["videos/videos.csv"])
    assert not getattr(data, "reported", [])
    assert len(load_recipe(name, [f"data.root={tmp_path}"]).data.leave_out) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("a dog howls", "each need captions"), ("rain\nthunder\nhail", "subject and verb")],
)
def test_insufficient_captions_are_refused(tmp_path, text, message):
    (tmp_path / "mine.txt").write_text(text)
    with pytest.raises(harken.HarkenError, match=message):
        harken.train("corrector", [f"data.train={tmp_path}/mine.txt"], out=tmp_path / "run")


def test_test_clips_are_excluded_from_training(settings, tmp_path):
    (tmp_path / "test.csv").write_text("source_id\n0@30\n")
    captions = load_clean_captions(Data(root=tmp_path, leave_out=["test.csv"]), ["train.csv"])
    assert tokenize_caption(CAPTIONS[0]) not in captions
    assert tokenize_caption(CAPTIONS[2]) in captions


def test_numpy_tagger_matches_torch():
    texts = [
        "rain",
        "a dog barks and a",
        "a bell rings, a ringing bell and ring",
        "a of the a dog a",
    ]
    sentences, tagger = [tokenize_caption(text) for text in texts], Tagger(SHIPPED_WEIGHTS)
    network, early_exits = convert_tagger_to_torch(tagger), set()
    for tokens, probabilities in zip(
        sentences, tagger.predict_deletion_probabilities(sentences), strict=True
    ):
        with torch.no_grad():
            rows = torch.from_numpy(tagger.vocabulary.encode_sentences([tokens]))
            states = network.run_first_layer(rows[None])
            early_logits = network.shortcut(states)[..., 0]
            early_exits.add(is_early_exit := bool(early_logits.abs().min() >= EARLY_EXIT_LOGIT))
            logits = early_logits if is_early_exit else network.run_remaining_layers(states)
        np.testing.assert_allclose(probabilities, logits[0].sigmoid(), atol=1e-4)
    assert early_exits == {True, False}


def test_macro_f1_is_mean_of_keep_and_delete_f1():
    scores = compute_tagging_scores(
        np.array([1, 1, 0, 0, 0], bool), np.array([1, 0, 0, 0, 0], bool)
    )
    assert scores == pytest.approx({"accuracy": 0.8, "macro_f1": (2 / 3 + 6 / 7) / 2})
