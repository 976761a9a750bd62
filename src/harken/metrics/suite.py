"""Any selection of metrics for several systems, with each model run once for all of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harken.environment import is_train_extra_installed
from harken.metrics import fense, fense_original
from harken.metrics.aggregation import MetricStatistics, make_mean_statistics
from harken.metrics.arrays import FloatArray
from harken.metrics.cider import DocumentFrequencies
from harken.metrics.protocols import prepare_hypotheses, prepare_references
from harken.metrics.selection import DEFAULT_METRICS, Scorer
from harken.metrics.spice import compute_spice

DETECTORS = ("original", "harken")
type _ItemScores = dict[str, FloatArray]  # By name. Each is [systems * items].


@dataclass
class MetricSuite:
    """The metrics `names`, from `parse_metric_names`, against untokenised `references`."""

    names: list[str]
    references: list[Sequence[str]]
    protocol: str
    frequencies: DocumentFrequencies | None = None
    requested_detector: str | None = None
    encoder: str = fense_original.ENCODER

    @cached_property
    def tokenized_references(self) -> list[list[str]]:
        """The references as the protocol tokenises them."""
        return prepare_references(self.references)

    @cached_property
    def _detector(self) -> str:
        """The detector of SPIDEr-FL: the requested one, or else the original if it is at hand."""
        if self.requested_detector:
            return self.requested_detector
        if "fense_original" in self.names or (
            is_train_extra_installed() and fense_original.find_detector_file()
        ):
            return "original"
        logging.getLogger("harken").warning(
            "spider_fl uses Harken's fluency detector, so it differs from DCASE's figures. For "
            "the original, run `harken setup fense`. --detector selects either."
        )
        return "harken"

    def create_scorers(self, systems: Sequence[Sequence[str]]) -> list[Scorer]:
        """Return a scorer of the word-overlap metrics for each system's untokenised hypotheses."""
        tokenized_systems = (prepare_hypotheses(texts, self.protocol) for texts in systems)
        return [Scorer(s, self.tokenized_references, self.frequencies) for s in tokenized_systems]

    def compute_statistics(
        self, systems: Sequence[Sequence[str]], scorers: Sequence[Scorer]
    ) -> list[list[MetricStatistics]]:
        """Return each system's statistics, given its hypotheses and `create_scorers(systems)`."""
        # SPICE is last, so that a missing model is reported before minutes of parsing.
        scores, penalties = self._compute_model_scores(systems)
        if "spice" in self.names:
            scores["spice"] = compute_spice([item for scorer in scorers for item in scorer.items])
        if "spider" in self.names:
            cider = np.concatenate([scorer.compute_item_scores("cider") for scorer in scorers])
            scores["spider"] = (cider + scores["spice"]) / 2
        if "spider_fl" in self.names:
            scores["spider_fl"] = scores["spider"] * penalties[self._detector]
        return [
            [scorer.compute_statistics(name) for name in self.names if name in DEFAULT_METRICS]
            + [
                make_mean_statistics(name, values.reshape(len(systems), -1)[index])
                for name, values in scores.items()
            ]
            for index, scorer in enumerate(scorers)
        ]

    def _compute_model_scores(
        self, systems: Sequence[Sequence[str]]
    ) -> tuple[_ItemScores, _ItemScores]:
        """Return the scores of FENSE's variants, and the penalty factors by detector."""
        names, scores, penalties = self.names, {}, {}
        # No protocol applies, because its removal of "a" could hide or create an error.
        raw_texts = [text for texts in systems for text in texts]
        detector = self._detector if "spider_fl" in names else None
        if "fense" in names or detector == "harken":
            penalties["harken"] = fense.compute_penalty_factors(fense.fluency_errors(raw_texts))
        if "fense" in names:
            similarities = fense.compute_similarities(raw_texts, self.references * len(systems))
            scores = {"fense": similarities * penalties["harken"], "fense_no_penalty": similarities}
        if "sbert_sim" in names or detector == "original":
            # aac-metrics, which gives DCASE's figures, tokenises before every metric.
            texts = [text for texts in systems for text in prepare_hypotheses(texts, "coco")]
        if "fense_original" in names or detector == "original":
            probabilities = fense_original.predict_error_probabilities(texts)
            penalties["original"] = fense.compute_penalty_factors(probabilities)
        if "sbert_sim" in names:
            references = self.tokenized_references * len(systems)
            scores["sbert_sim"] = fense_original.compute_similarities(
                texts, references, self.encoder
            )
        if "fense_original" in names:
            scores["fense_original"] = scores["sbert_sim"] * penalties["original"]
        return scores, penalties

    def list_model_ids(self) -> dict[str, str]:
        """Return the signature's field for each metric that depends on a choice of model."""
        ids = {}
        if "fense" in self.names:
            ids["fense"] = fense.compute_variant_id()
        if "sbert_sim" in self.names:
            ids["sbert_sim"] = fense_original.compute_encoder_id(self.encoder)
        if "fense_original" in self.names:
            ids["fense_original"] = fense_original.DETECTOR_ID
        if "spider_fl" in self.names:
            is_original = self._detector == "original"
            ids["spider_fl"] = (
                fense_original.DETECTOR_ID if is_original else fense.compute_variant_id()
            )
        return ids
