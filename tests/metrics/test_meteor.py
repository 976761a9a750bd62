import gzip
import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.cache import get_conversion_cache
from harken.errors import FormatError, ModelError
from harken.metrics import meteor as meteor_module
from harken.metrics.aggregation import score_corpus, score_items
from harken.metrics.meteor import MAX_WORD_COUNT, compute_meteor, tables

# A hypothesis, its references, and the score that meteor-1.5.jar gives them.
OFFICIAL_SCORES = [
    (["a dog barks", "a dog barks"], 1.0),
    (["a dog barks", "a dog is barking", "rain falls"], 0.243398554),
    (["a car passes", "an automobile goes by"], 0.0),
    (["the children ran", "a child runs"], 0.335978568),
    (["lots of people are talking", "a lot of people speak"], 0.350970263),
    (["he does n't talk", "he doesn 't speak"], 0.121588641),
    (["a high-pitched well-to-do u.s. man", "a high pitched us man"], 0.463066547),
    (["at 1,000 ft. -lrb- no. 5 -rrb-", "at 1,000 ft 5"], 0.444343872),
    (["paste at intervals", "past an interval"], 0.102857143),
    (["собака лает 狗在叫", "собака 狗叫"], 0.363636364),
    (["a a a a and a", "a man and a dog and a cat"], 0.135483592),
    (
        ["a dog barks and " * 22 + "a cat", "a dog is barking and a cat meows " * 9 + "twice"],
        0.230111348,
    ),
    (["", "a dog"], 0.0),
    (["a dog", "", "rain"], 0.0),
]
OFFICIAL_CORPUS_SCORE = 0.248953776

words = st.sampled_from(["a", "the", "dog", "dogs", "hound", "lot", "of", "many", "it's", "x-y"])
sentences = st.lists(words, max_size=10).map(" ".join)


def compute_scores(items):
    return [row["meteor"] for row in score_items([compute_meteor(items)])]


@pytest.mark.parametrize(("item", "expected"), OFFICIAL_SCORES)
def test_item_score_equals_java_score(item, expected):
    assert compute_scores([item]) == [pytest.approx(expected, abs=1e-9)]


@pytest.mark.parametrize("max_word_pairs", [50, 10**6])
def test_scores_are_independent_of_batch_size(monkeypatch, max_word_pairs):
    monkeypatch.setattr(meteor_module, "_MAX_BATCH_WORD_PAIRS", max_word_pairs)
    items, expected = zip(*OFFICIAL_SCORES, strict=True)
    assert compute_scores(items) == pytest.approx(expected, abs=1e-9)
    assert score_corpus([compute_meteor(items)])["meteor"] == pytest.approx(
        OFFICIAL_CORPUS_SCORE, abs=1e-9
    )


@given(sentences, st.lists(sentences, min_size=1, max_size=3))
def test_item_score_is_maximum_over_references(hypothesis, references):
    combined_score, *single_scores = compute_scores(
        [[hypothesis, *references], *([hypothesis, r] for r in references)]
    )
    assert 0 <= combined_score == max(single_scores) <= 1


@given(sentences.filter(bool))
def test_copy_of_reference_scores_one(sentence):
    assert compute_scores([[sentence, sentence]]) == [pytest.approx(1)]


def test_text_over_word_limit_raises():
    with pytest.raises(FormatError, match="Item 2 has a text of 1001 words"):
        compute_meteor([["a", "a"], ["a " * MAX_WORD_COUNT + "dog", "a"]])


@pytest.fixture
def small_source(tmp_path, monkeypatch):
    """Minimal files in the official layout, and an empty cache."""
    source = tmp_path / "meteor"
    (source / "data").mkdir(parents=True)
    (source / "data" / "paraphrase-en.gz").write_bytes(gzip.compress(b"0.1\nzig zag\nwobble\n"))
    with zipfile.ZipFile(source / "meteor-1.5.jar", "w") as jar:
        jar.writestr("synonym/english.synsets", "goose\n1\n")
        jar.writestr("synonym/english.exceptions", "goose\ngeese\n")
        jar.writestr("function/english.words", "the\n")
        jar.writestr("nonbreaking/english.prefixes", "# titles\nvs\n")
    monkeypatch.setattr(tables, "find_tool_directory", lambda tool: source)
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    tables.load_tables.cache_clear()
    yield source
    tables.load_tables.cache_clear()


SMALL_ITEMS = [["wobble", "zig zag"], ["geese", "goose"]]


def test_index_is_built_once(small_source):
    assert compute_scores(SMALL_ITEMS) == pytest.approx([0.6, 0.8])
    shutil.rmtree(small_source)
    tables.load_tables.cache_clear()
    assert compute_scores(SMALL_ITEMS) == pytest.approx([0.6, 0.8])


def test_corrupt_index_is_rebuilt(small_source, tmp_path):
    tables.load_tables()
    tables.load_tables.cache_clear()
    next(tmp_path.glob("cache/**/paraphrases.keys.npy")).write_bytes(b"")
    assert compute_scores(SMALL_ITEMS) == pytest.approx([0.6, 0.8])


def test_failed_build_leaves_no_cache_entry(small_source):
    (small_source / "data" / "paraphrase-en.gz").write_bytes(b"not gzip")
    with pytest.raises(ModelError, match="Reinstall pycocoevalcap"):
        tables.load_tables()
    assert not list(get_conversion_cache().directory.iterdir())
