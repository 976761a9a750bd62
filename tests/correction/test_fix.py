import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harken
from harken.correction.tagger import compute_repetition_features
from harken.correction.tokens import WORD_PATTERN

CORRECTIONS = {
    "a dog barks and a dog barks and a": "a dog barks",
    "a man speaks and a man is speaking": "a man speaks",
    "water is running and gurgling and gurgling and gurgling": "water is running and gurgling",
    "a sheep bleats nearby several times nearby": "a sheep bleats nearby several times",
    "a woman laughs laughs while music plays in the": "a woman laughs while music plays",
    "a bell rings and a bell rings in the distance": "a bell rings in the distance",
    "a fan whirs and and rattles": "a fan whirs and rattles",
    "a bell jingles and a bell jingles and a bell jing": "a bell jingles",
    "a train horn is followed by a": "a train horn",
    "a frog croaks" + " and then a frog croaks" * 40 + " and then a": "a frog croaks",
    "A Dog barks, and a dog barks.": "A Dog barks.",
    "A DOG BARKS AND A": "A DOG BARKS",
    "  A dog  barks, and a!  ": "  A dog  barks!  ",
    "A dog barks, and a,": "A dog barks",
    "A dog barks and a...": "A dog barks.",
    "A cat meows, a cat meows, and rain falls.": "A cat meows, and rain falls.",
    "A dog barks and a. Rain falls and rain falls.": "A dog barks. Rain falls.",
    "A dog barks. A dog barks. A dog barks. And a": "A dog barks.",
    '"A dog barks and a"': '"A dog barks"',
    "[A dog barks and a dog barks]": "[A dog barks]",
    "A dog barks (loudly) and a": "A dog barks (loudly)",
    "A dog barks 🐕 and a": "A dog barks 🐕",
    "a dog barks\xa0and\xa0a": "a dog barks",
    "a theorbo plays and a theorbo plays": "a theorbo plays",
}
CORRECT_CAPTIONS = [
    "a man speaks followed by a loud burst and then a man speaks again",
    "a man speaks and a woman speaks",
    "a dog barks and another dog barks",
    "a door opens and a door closes",
    "a siren gets louder and louder",
    "a very very loud bang",
    "a car passes by",
    "the radio is turned on",
    "a piano plays an A.",
    "a dog barks (a dog barks loudly)",
    "Duran Duran plays on the radio",
    "Un perro ladra y un perro ladra y a",
    "Un perro ladra. Un perro ladra.",
    "a dog barks\ta dog barks",
    "Ein Hund bellt und und in",
    "犬が吠える 犬が吠える",
    "a flurb zorps and a flurb zorps",
    "",
    " ... ",
    "and",
]


@pytest.mark.parametrize(("caption", "expected"), CORRECTIONS.items(), ids=lambda text: text[:30])
def test_fix_deletes_only_erroneous_words(caption, expected):
    assert harken.fix([caption]) == [expected]


@pytest.mark.parametrize("caption", CORRECT_CAPTIONS)
def test_fix_keeps_true_repetitions_and_unknown_text(caption):
    assert harken.fix([caption]) == [caption]


def test_fix_is_independent_of_batch_and_thread():
    captions = [*CORRECTIONS, *CORRECT_CAPTIONS]
    with ThreadPoolExecutor(4) as pool:
        expected = list(pool.map(harken.fix, captions))
    assert harken.fix(iter(captions * 2)) == expected * 2
    assert harken.fix([]) == []


def test_fix_rejects_non_strings():
    with pytest.raises(harken.HarkenError, match="Caption 2 is None"):
        harken.fix(["a dog barks", None])


PARTS = ["a dog barks", "A man speaks", "and", "a", "and a", "in the", "followed by", "İß", "é"]
SEPARATORS = [" ", " ", " ", "  ", ", ", ". ", " (", ") ", '"', "\n", "-", "'", ";", "_", "\u0301"]


@given(
    st.lists(st.tuples(st.sampled_from(PARTS), st.sampled_from(SEPARATORS))) | st.just([]),
    st.text(),
)
def test_fix_only_deletes_words_and_keeps_first_word(parts, ending):
    caption = "".join(part + separator for part, separator in parts) + ending[:3]
    fixed = harken.fix(caption)
    characters, words = iter(caption), iter(WORD_PATTERN.findall(caption))
    assert all(character in characters for character in fixed)
    assert all(word in words for word in WORD_PATTERN.findall(fixed))
    assert WORD_PATTERN.findall(fixed)[:1] == WORD_PATTERN.findall(caption)[:1]
    assert [c for c in fixed if c in '()"\n'] == [c for c in caption if c in '()"\n']


def test_fix_does_not_import_torch():
    code = "import sys, harken; harken.fix(['a dog barks and a']); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_repetition_features_distinguish_adjacent_from_distant_runs():
    assert compute_repetition_features("abab") == [(0, 0, 2, 6)] * 2 + [(2, 6, 0, 0)] * 2
    assert (
        compute_repetition_features("abcab")
        == [(0, 0, 3, 2)] * 2 + [(0, 0, 0, 0)] + [(3, 2, 0, 0)] * 2
    )


def test_sentence_over_word_limit_is_unchanged_and_reported_on_stderr():
    long_sentence = "a dog barks and " * 250 + "a"
    lines = [f"Rain falls and rain falls. {long_sentence}", long_sentence[:-2]]
    process = subprocess.run(
        [sys.executable, "-c", "from harken.cli import main; main()", "fix"],
        input="\n".join(lines),
        capture_output=True,
        text=True,
        check=True,
    )
    assert process.stdout.splitlines() == [f"Rain falls. {long_sentence}", "a dog barks"]
    (warning,) = process.stderr.splitlines()
    assert "'a dog barks and" in warning and "1001 words, and the limit is 1000" in warning
