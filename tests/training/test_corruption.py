from itertools import compress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.correction.tokens import FUNCTION_WORDS, join_tokens, strip_pauses, tokenize_caption
from harken.training.corrector.corruption import CaptionCorrupter
from harken.training.corrector.grammar import CaptionGrammar

CAPTIONS = [
    tokenize_caption(text)
    for text in (
        "A man speaks loudly, and a dog is barking in the distance",
        "A man is speaking followed by a bang",
        "A dog barks several times while a woman is talking",
        "Rain",
        "and, and",
    )
]
GRAMMAR = CaptionGrammar(CAPTIONS)
RULES = ["word", "adverbial", "phrase", "event", "tail"]
captions = st.sampled_from(CAPTIONS) | st.lists(
    st.sampled_from([token for tokens in CAPTIONS for token in tokens]), min_size=1
).map(tuple)


def make_corrupter(seed=0):
    return CaptionCorrupter(GRAMMAR, CAPTIONS, Random(seed))


@given(captions, st.lists(st.sampled_from(RULES), unique=True), st.integers(0, 999))
def test_keep_mask_restores_caption(tokens, rules, seed):
    example = make_corrupter(seed).corrupt_caption(tokens, rules)
    assert tuple(compress(example.tokens, example.keep_mask)) == tokens
    assert example.keep_mask[0] == 1
    assert example.keep_mask.count(0) >= len(rules)


def test_each_caption_yields_one_clean_and_five_corrupted_pairs():
    assert [all(pair.keep_mask) for pair in make_corrupter().make_training_pairs(CAPTIONS[0])] == [
        True
    ] + [False] * 5


@pytest.mark.parametrize("rule", RULES[:4])
def test_repetition_follows_its_first_occurrence(rule):
    for seed in range(100):
        tokens, keep_mask = make_corrupter(seed).corrupt_caption(CAPTIONS[seed % 3], [rule])
        inserted = [token for token, is_kept in zip(tokens, keep_mask, strict=True) if not is_kept]
        assert GRAMMAR.get_content_stems(inserted) <= GRAMMAR.get_content_stems(
            tokens[: keep_mask.index(0)]
        )


def test_events_are_paraphrased_and_endings_are_incomplete():
    corrupter = make_corrupter()
    events = {
        join_tokens(corrupter.corrupt_caption(tokenize_caption("a man speaks"), ["event"])[0])
        for _ in range(2000)
    }
    assert {"a man speaks and a man speaks", "a man speaks and a man is speaking"} <= events
    examples = [corrupter.corrupt_caption(CAPTIONS[1], ["tail"]) for _ in range(100)]
    assert all(keep_mask.rstrip(b"\0") == b"\1" * len(CAPTIONS[1]) for _, keep_mask in examples)
    assert sum(strip_pauses(tokens)[-1] in FUNCTION_WORDS for tokens, _ in examples) > 70


def test_clauses_have_subject_verb_and_adverbial():
    words = strip_pauses(CAPTIONS[0])
    parts = [
        (
            words[c.start : c.verb_start],
            words[c.verb_start : c.verb_end],
            words[c.adverbial_start : c.end],
        )
        for c in GRAMMAR.parse_clauses(CAPTIONS[0])
    ]
    assert [[" ".join(part) for part in clause] for clause in parts] == [
        ["a man", "speaks", "loudly"],
        ["a dog", "is barking", "in the distance"],
    ]
