"""Calibrating window scores and thresholds, and selecting the labels that validate."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.sound.classifier import compute_adjusted_logits
from harken.analysis.sound.labels import propagate_to_ancestors
from harken.training.sound_classifier.clips import LabelledClip
from harken.training.sound_encoder.vocabulary import LabelVocabulary

# Heuristics. A label validates if held-out scenes have enough positives, ranked this well.
POSITIVE_TARGET, MIN_POSITIVE_COUNT, MIN_AVERAGE_PRECISION = 0.15, 5, 0.25
# The penalty on coefficients that differ from their defaults, in units of one example's loss.
PRIOR_STRENGTH = 1.0
_UNREACHABLE_THRESHOLD = 99.0  # For a label without negative validation scenes.


def find_known_labels(
    clips: Sequence[LabelledClip], labels: np.ndarray, vocabulary: LabelVocabulary
) -> np.ndarray:
    """Return where `labels` [clips, labels] are evidence of presence or of absence.

    A missing label counts as absent only if the clip's data set uses that label, and if it is
    not a more specific form of one of the clip's labels.
    """
    collections = np.array([clip.collection for clip in clips])
    is_used = np.zeros_like(labels)
    for collection in np.unique(collections):
        is_used[collections == collection] = labels[collections == collection].any(0)
    return is_used & labels.any(1, keepdims=True) & ~vocabulary.find_refinements(labels)


def fit_logistic_regression(
    features: Tensor, outcomes: Tensor, weights: Tensor, prior: Tensor
) -> Tensor:
    """Return coefficients for `features` [N, len(prior)], regularised towards `prior`."""
    features, outcomes, weights = (
        tensor.double().cpu() for tensor in (features, outcomes, weights)
    )
    coefficients = prior.double().clone().requires_grad_()
    optimizer = torch.optim.LBFGS([coefficients], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(
            features @ coefficients, outcomes, weights, reduction="sum"
        )
        loss = loss + PRIOR_STRENGTH * (coefficients - prior).square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return coefficients.detach().float()


def fit_calibration(
    label_logits: Tensor,
    class_logits: Tensor,
    labels: Tensor,
    weights: Tensor,
    has_class: Tensor,
) -> Tensor:
    """Return `SoundEncoder.calibration` [3, labels], fitted to weighted `labels` [clips, labels].

    Most labels have too few validation clips for coefficients of their own. So labels with an
    AudioSet class share one fit, and the others share a fit of the label head alone.
    """
    is_used = weights > 0
    features = torch.stack([label_logits, class_logits, torch.ones_like(label_logits)], 2)
    fits = []
    for is_selected, scales, prior in (
        (is_used & has_class, (1, 1, 1), (0.5, 0.5, 0.0)),
        (is_used, (1, 0, 1), (1.0, 0.0, 0.0)),
    ):
        inputs = features[is_selected] * features.new_tensor(scales)
        fit = fit_logistic_regression(
            inputs, labels[is_selected], weights[is_selected], torch.tensor(prior)
        )
        fits.append(fit.to(has_class.device)[:, None])
    return torch.where(has_class, fits[0], fits[1])


def compute_average_precisions(scores: Tensor, is_positive: Tensor) -> Tensor:
    """Return the average precision of each column of `scores`, or 0 without positives."""
    hits = is_positive.gather(0, scores.argsort(0, descending=True)).float()
    ranks = torch.arange(1, len(hits) + 1, device=hits.device)[:, None]
    return (hits.cumsum(0) / ranks * hits).sum(0) / hits.sum(0).clamp(min=1)


def select_valid_labels(scores: Tensor, targets: Tensor) -> Tensor:
    """Return a mask of the labels whose `scores` [scenes, labels] agree with `targets`."""
    is_positive = targets >= POSITIVE_TARGET
    is_precise = compute_average_precisions(scores, is_positive) >= MIN_AVERAGE_PRECISION
    return is_precise & (is_positive.sum(0) >= MIN_POSITIVE_COUNT)


def fit_thresholds(
    labels: Sequence[str], scores: Tensor, is_negative: Tensor, false_positive_rate: float
) -> list[float]:
    """Return `LabelSet.thresholds` that this fraction of negative `scores` [N, labels] exceeds."""
    propagated = propagate_to_ancestors(labels, scores.cpu().numpy())
    logits = torch.from_numpy(compute_adjusted_logits(labels, propagated))
    negatives = logits.masked_fill(~is_negative.cpu(), torch.nan)
    thresholds = negatives.nanquantile(1 - false_positive_rate, 0).nan_to_num(
        _UNREACHABLE_THRESHOLD
    )
    return [round(threshold, 3) for threshold in thresholds.tolist()]
