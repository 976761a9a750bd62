import json
import sys
from types import SimpleNamespace

import pytest

import harken
from harken.errors import FormatError, UsageError

HYPOTHESES = {"a": "A dog barks.", "b": "rain falls on a roof", "c": "a man speaks"}
REFERENCES = {
    "c": ["a man is talking", "someone speaks"],
    "a": ["a dog is barking", "a dog barks loudly"],
    "b": ["rain is falling on a roof", "it rains"],
}


def write_dialogues(path, **videos):
    turns = {v: [{"question": q, "answer": a} for q, a in pairs] for v, pairs in videos.items()}
    dialogs = [{"image_id": video, "dialog": dialog} for video, dialog in turns.items()]
    path.write_text(json.dumps({"dialogs": dialogs}))
    return path


def test_lists_pair_by_position():
    scores = harken.score(["a dog barks"], [["a dog is barking"]], metrics=["bleu"])
    assert scores.bleu_1 == pytest.approx(2 / 3 * 0.716531, abs=1e-6)
    assert scores.meteor is None


def test_mappings_pair_by_id():
    by_id = harken.score(HYPOTHESES, REFERENCES, per_item=True)
    in_order = harken.score(
        [HYPOTHESES[key] for key in REFERENCES], list(REFERENCES.values()), per_item=True
    )
    assert [item.id for item in by_id.items] == ["c", "a", "b"]
    assert [item.cider for item in by_id.items] == [item.cider for item in in_order.items]


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ({"a": "x", "b": "x"}, r"lacks 1 id \('c'\).*--subset"),
        (HYPOTHESES | {"d": "x"}, r"has 1 id \('d'\)"),
        (HYPOTHESES | {"clips/a.wav": "x"}, r"repeats 1 id \('a'\)"),
        (REFERENCES, "Are these the references"),
        ({}, "holds no hypotheses"),
    ],
)
def test_mismatched_ids_raise(hypotheses, message):
    with pytest.raises(FormatError, match=message):
        harken.score(hypotheses, REFERENCES)


@pytest.mark.parametrize(
    "overrides",
    [
        {"protocol": "dstc9"},
        {"metrics": "bleu,blue"},
        {"metrics": []},
        {"turns": "first"},
        {"hypotheses": ["x", "y", "z"]},
        {"hypotheses": ["x"], "references": [["x"], ["y"]]},
    ],
)
def test_invalid_arguments_raise(overrides):
    with pytest.raises(UsageError):
        harken.score(**{"hypotheses": HYPOTHESES, "references": REFERENCES} | overrides)


def test_audiocaps_clips_match_common_file_names(tmp_path):
    path = tmp_path / "test.csv"
    path.write_text("youtube_id,start_time,caption\n-a_1,30,one\nYb,0,two\nc,10,three\n")
    hypotheses = {"audio/-a_1_30.flac": "one", "YYb.wav": "two", "c": "three"}
    assert harken.score(hypotheses, path).rouge_l == 1


def test_signatures_differ_for_incomparable_scores():
    variants = [{}, {"protocol": "dstc7"}, {"first_reference": True}, {"frequencies": REFERENCES}]
    signatures = {harken.score(HYPOTHESES, REFERENCES, **options).signature for options in variants}
    signatures.add(harken.score({"a": "x", "b": "y"}, REFERENCES, subset=True).signature)
    signatures.add(harken.score(HYPOTHESES, REFERENCES | {"a": ["other", "words"]}).signature)
    assert len(signatures) == 6
    assert harken.score(dict.fromkeys(HYPOTHESES, "x"), REFERENCES).signature in signatures


def test_first_reference_ignores_other_references():
    first_references = {key: texts[0] for key, texts in REFERENCES.items()}
    assert harken.score(HYPOTHESES, REFERENCES, first_reference=True) == harken.score(
        HYPOTHESES, first_references
    )


def test_cider_of_one_item_needs_frequencies():
    inputs = [HYPOTHESES["a"]], [REFERENCES["a"]]
    scores = harken.score(*inputs)
    assert scores.cider is None and "--frequencies" in scores.undefined["cider"]
    with pytest.raises(UsageError, match="undefined"):
        harken.score(*inputs, metrics="cider")
    in_corpus = harken.score(HYPOTHESES, REFERENCES, per_item=True).items[1].cider
    assert harken.score(*inputs, frequencies=REFERENCES).cider == pytest.approx(in_corpus)


@pytest.mark.parametrize("protocol", ["coco", "dstc7", "dstc8"])
@pytest.mark.parametrize("space", ["\n", "\r", "\r\n", "\xa0", "\ufeff "])
def test_scores_are_independent_of_whitespace_and_bom(protocol, space):
    hypotheses = {key: "\ufeff" + text.replace(" ", space) for key, text in HYPOTHESES.items()}
    references = {
        key: [text.replace(" ", space) for text in texts] for key, texts in REFERENCES.items()
    }
    options = {"protocol": protocol, "per_item": True}
    assert harken.score(hypotheses, references, **options) == harken.score(
        HYPOTHESES, REFERENCES, **options
    )


@pytest.mark.parametrize("caption", ["a ||| dog", "dog barks and " * 30, "собака лает", "狗在叫"])
def test_unusual_caption_does_not_affect_other_items(caption):
    options = {"per_item": True, "metrics": "bleu,meteor,rouge"}
    items = harken.score(
        HYPOTHESES | {"a": caption}, REFERENCES | {"a": [caption]}, **options
    ).items
    assert (items[1].bleu_1, items[1].meteor, items[1].rouge_l) == pytest.approx((1, 1, 1))
    assert items[::2] == harken.score(HYPOTHESES, REFERENCES, **options).items[::2]


def test_empty_captions_score_zero():
    scores = harken.score(dict.fromkeys(HYPOTHESES, ""), REFERENCES)
    assert (scores.bleu_4, scores.meteor, scores.rouge_l, scores.cider) == (0, 0, 0, 0)


def test_bootstrap_interval_matches_binomial_interval():
    references = [f"word{i}" for i in range(400)]
    baseline = [text if i % 2 else "wrong" for i, text in enumerate(references)]
    scores = harken.score(references, references, metrics="rouge", compare=baseline)
    interval = scores.comparison["rouge_l"]
    assert (interval.other, interval.difference) == pytest.approx((0.5, 0.5))
    assert (interval.low, interval.high) == pytest.approx((0.451, 0.549), abs=0.01)
    assert interval.p_value < 0.01


def test_self_comparison_has_zero_difference():
    comparison = harken.score(HYPOTHESES, REFERENCES, compare=HYPOTHESES).comparison
    assert len(comparison) == 7
    assert {
        (interval.low, interval.high, interval.p_value) for interval in comparison.values()
    } == {(0, 0, 1)}


def test_baseline_must_cover_same_items():
    with pytest.raises(FormatError, match=r"lacks 1 id \('c'\) that the first system has"):
        harken.score(HYPOTHESES, REFERENCES, compare={"a": "x", "b": "y"})


@pytest.fixture
def dialogue_path(tmp_path):
    first, second = [("is he alone ?", "yes"), ("any music ?", "a song")], [("is it on ?", "no")]
    return write_dialogues(tmp_path / "valid.json", V=first, W=second)


def test_dialogue_file_is_accepted_as_references(tmp_path, dialogue_path):
    output_path = write_dialogues(
        tmp_path / "r.json", W=[("Is it on?", "no")], V=[("any music ?", "a")]
    )
    assert [item.id for item in harken.score(output_path, dialogue_path, per_item=True).items] == [
        "V_1",
        "W_0",
    ]
    assert harken.score(dialogue_path, dialogue_path, turns="all").count == 3


@pytest.mark.parametrize(
    ("turns", "message"),
    [([("is he alone ?", "yes")], "other questions"), ([("?", "yes")] * 3, r"has 1 id \('V_2'\)")],
)
def test_answers_to_other_turns_raise(tmp_path, dialogue_path, turns, message):
    results = write_dialogues(tmp_path / "r.json", V=turns, W=[("is it on ?", "no")])
    with pytest.raises(FormatError, match=message):
        harken.score(results, dialogue_path)


def test_audio_questions_are_scored_separately(dialogue_path, monkeypatch):
    gate = SimpleNamespace(compute_audio_scores=lambda questions: [0.7, 0.9, 0.71])
    monkeypatch.setitem(sys.modules, "harken.gate", SimpleNamespace(Gate=lambda: gate))
    hypotheses = {"V_0": "wrong", "V_1": "a song", "W_0": "wrong"}
    subsets = harken.score(
        hypotheses, dialogue_path, turns="all", audio_questions=True
    ).audio_questions
    assert (subsets["gate"].count, subsets["gate"].rouge_l) == (2, 0.5)
    assert (subsets["keywords"].count, subsets["keywords"].rouge_l) == (1, 1)


def test_audio_questions_require_question_texts():
    with pytest.raises(FormatError, match="gives no question for c"):
        harken.score(HYPOTHESES, REFERENCES, audio_questions=True)
