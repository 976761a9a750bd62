"""The metrics by name, computed together so that n-grams are counted once."""

from collections.abc import Sequence
from functools import cached_property

from harken.errors import UsageError
from harken.metrics.aggregation import MetricStatistics
from harken.metrics.arrays import FloatArray
from harken.metrics.bleu import BLEU_NAMES, compute_bleu
from harken.metrics.cider import DocumentFrequencies, compute_cider
from harken.metrics.corpus import MAX_NGRAM_LENGTH, Corpus, NgramCounts
from harken.metrics.meteor import compute_meteor
from harken.metrics.rouge import compute_rouge

DEFAULT_METRICS = ("bleu", "meteor", "rouge_l", "cider")
_METRICS = (
    *DEFAULT_METRICS,
    "spice",
    "spider",
    "spider_fl",
    "fense",
    "fense_original",
    "sbert_sim",
)
# The metrics that each is computed from, which are reported with it.
_COMPONENTS = {
    "spider": ("cider", "spice"),
    "spider_fl": ("cider", "spice", "spider"),
    "fense_original": ("sbert_sim",),
}
_ALIASES = {"rouge": "rouge_l", "cider_d": "cider", "fense_no_penalty": "fense"}
_ALIASES |= dict.fromkeys(BLEU_NAMES, "bleu")


def parse_metric_names(names: str | Sequence[str]) -> list[str]:
    """Return the canonical `names` and their components. Raise UsageError for an unknown name."""
    names = names.split(",") if isinstance(names, str) else names
    normalized = [name.strip().lower().replace("-", "_") for name in names if name.strip()]
    selected = {_ALIASES.get(name, name) for name in normalized}
    if not selected or selected - set(_METRICS):
        unknown = min(selected - set(_METRICS), default="")
        raise UsageError(f"There is no metric {unknown!r}. Choose from {', '.join(_METRICS)}.")
    selected = selected.union(*(_COMPONENTS.get(name, ()) for name in selected))
    return [metric for metric in _METRICS if metric in selected]


class Scorer:
    """Computes the DEFAULT_METRICS from tokenised text."""

    def __init__(
        self,
        hypotheses: Sequence[str],
        references: Sequence[Sequence[str]],
        frequencies: DocumentFrequencies | None = None,
    ) -> None:
        self.items = [[text, *texts] for text, texts in zip(hypotheses, references, strict=True)]
        self._fixed_frequencies = frequencies

    @cached_property
    def _corpus_and_counts(self) -> tuple[Corpus, list[NgramCounts]]:
        corpus = Corpus(self.items)
        return corpus, [corpus.count_ngrams(n) for n in range(1, MAX_NGRAM_LENGTH + 1)]

    @cached_property
    def frequencies(self) -> DocumentFrequencies:
        """The constructor's `frequencies`, or else those of the references."""
        return self._fixed_frequencies or DocumentFrequencies.from_corpus(*self._corpus_and_counts)

    def compute_statistics(self, metric: str) -> MetricStatistics:
        """Return the statistics of the metric with the canonical name `metric`."""
        if metric == "bleu":
            return compute_bleu(*self._corpus_and_counts)
        if metric == "cider":
            return compute_cider(*self._corpus_and_counts, self.frequencies)
        return {"meteor": compute_meteor, "rouge_l": compute_rouge}[metric](self.items)

    def compute_item_scores(self, metric: str) -> FloatArray:
        """Return each item's score under `metric`; for "bleu", its BLEU-4."""
        statistics = self.compute_statistics(metric)
        return statistics.formula(statistics.rows)[:, -1]


def document_frequencies(references: Sequence[Sequence[str]]) -> DocumentFrequencies:
    """Return the frequencies of tokenised `references`, to fix CIDEr's weights across batches."""
    return Scorer([""] * len(references), references).frequencies
