"""BLEU, ROUGE-L and CIDEr against pycocoevalcap's implementations, which need no Java."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from harken.metrics.aggregation import score_corpus, score_items
from harken.metrics.selection import Scorer, document_frequencies

words = st.sampled_from(["a", "dog", "barks", "the", "1\xa01/2", "狗"])
sentences = st.lists(words, max_size=9).map(" ".join)
items = st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=4)), max_size=5)


@given(items)
def test_scores_equal_official_scores(rows):
    hypotheses, references = zip(*rows, ("a cat", ["the cat"]), strict=True)
    scorer = Scorer(hypotheses, references)
    statistics = [scorer.compute_statistics(metric) for metric in ("bleu", "rouge_l", "cider")]

    inputs = dict(enumerate(references)), {i: [text] for i, text in enumerate(hypotheses)}
    expected = list(zip(*Bleu(4).compute_score(*inputs, verbose=0), strict=True))
    expected += [Rouge().compute_score(*inputs), Cider().compute_score(*inputs)]
    corpus_scores = score_corpus(statistics)
    for name, (corpus, per_item) in zip(corpus_scores, expected, strict=True):
        assert corpus_scores[name] == pytest.approx(corpus, abs=1e-12)
        assert [row[name] for row in score_items(statistics)] == pytest.approx(per_item, abs=1e-12)


@given(items)
def test_fixed_frequencies_make_item_score_independent_of_corpus(rows):
    hypotheses, references = zip(*rows, ("a cat", ["the cat"]), strict=True)
    item_scores = score_items([Scorer(hypotheses, references).compute_statistics("cider")])
    scorer = Scorer(hypotheses[:1], references[:1], document_frequencies(references))
    assert score_items([scorer.compute_statistics("cider")]) == [pytest.approx(item_scores[0])]
    assert scorer.compute_item_scores("cider") == pytest.approx([item_scores[0]["cider"]])
