"""The paper's equations, against manually computed values."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from harken.errors import UsageError
from harken.generators.dialogue import Features
from harken.hear.fusion import FeatureFusion, concatenate_padded
from harken.hear.gating import apply_gate
from harken.hear.reconstruction import (
    ReconstructionLoss,
    compute_mask_distance,
    dilate_mask,
    sample_mask,
)
from harken.hear.settings import HearSettings


def make_features(audio, video):
    audio, video = torch.tensor([audio]).float(), torch.tensor([video]).float()
    return Features(audio, video, torch.ones(audio.shape[:2], dtype=torch.bool))


@pytest.mark.parametrize(
    ("settings", "r", "fused"),
    [
        # u = (1, 2), v = (3) and W = (1, 10, 100).
        ({"gate": "none"}, 1, 321),
        ({"gate": "keywords"}, 0, 321),
        ({"gate": "keywords"}, 1, 21),
        ({"gate": "estimator"}, 0.75, 0.75 * 21 + 0.25 * 300),
        ({"audio": False}, 1, 300),
    ],
)
def test_fusion_and_gates_match_equations_1_3_and_4(settings, r, fused):
    fusion = FeatureFusion(3, 1, 1.0, has_time_codes=False)
    fusion.weight.data = torch.tensor([[1.0, 10, 100]]) / fusion.gain
    features = apply_gate(make_features([[1, 2]], [[3]]), [r], HearSettings(**settings))
    assert fusion(features).item() == pytest.approx(fused)


def test_keyword_list_is_configurable():
    question = "Was he Talking in the background?"
    assert HearSettings().is_audio_question(question)
    assert not HearSettings(plurals_only=True).is_audio_question(question)
    assert HearSettings(plurals_only=True, keywords=["Background"]).is_audio_question(question)


@pytest.mark.parametrize(
    ("schedule", "n_max", "distances"),
    [
        # round(4 / sqrt(14) * sqrt(15 - e)) + 1, the paper's figure 6.
        ("hyperbolic", 5, [5, 5, 5, 5, 4, 4, 4, 4, 4, 3, 3, 3, 3, 2, 1]),
        ("hyperbolic", 4, [4, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 2, 2, 2, 1]),
        ("linear", 5, [5, 5, 4, 4, 4, 4, 3, 3, 3, 2, 2, 2, 2, 1, 1]),
        ("logistic", 5, [5, 5, 4, 4, 3, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_mask_distance_schedules(schedule, n_max, distances):
    assert [
        compute_mask_distance(schedule, epoch, 15, n_max) for epoch in range(1, 16)
    ] == distances
    assert compute_mask_distance(schedule, 1, 1, n_max) == n_max


@pytest.mark.parametrize(
    ("schedule", "epoch", "message"),
    [("linear", 0, "count from 1"), ("hyperbolic", 16, "1 to 15"), ("cosine", 1, "cosine")],
)
def test_invalid_schedule_arguments_are_rejected(schedule, epoch, message):
    with pytest.raises(UsageError, match=message):
        compute_mask_distance(schedule, epoch, 15, 4)


def test_default_mask_follows_torch_seed():
    def sample_with_seed(seed):
        torch.manual_seed(seed)
        return sample_mask(torch.ones(2, 50, dtype=torch.bool), 0.1).tolist()

    first, second = sample_with_seed(0)
    assert [first, second] == sample_with_seed(0) != sample_with_seed(1)
    assert first != second


def sum_adjacent_steps(features):
    """Return as each step's state the sum of both adjacent steps' audio and video."""
    values = nn.functional.pad(features.audio + features.video, (0, 0, 1, 1))
    return values[:, :-2] + values[:, 2:]


def compute_loss(audio, encode_steps=sum_adjacent_steps, **settings):
    """Step 2 of 5 is masked, and the bound masks steps 1 to 3. The video is all (1, 0)."""
    module = ReconstructionLoss(HearSettings(**settings), 2, 2)
    module.predict = nn.Identity()
    mask = torch.tensor([[False, False, True, False, False]])
    return module(encode_steps, make_features(audio, [[1, 0]] * 5), mask, 1)


# The prediction is (1 + 1, 0) + (0 + 1, 2) = (3, 2). With the dilated mask it is (0, 0).
PREDICTABLE_AUDIO = [[9, 9], [1, 0], [3, 4], [0, 2], [9, 9]]  # L_ar = 0 + 4, and the bound 9 + 16.
UNPREDICTABLE_AUDIO = [[9, 9], [1, 0], [1, 0], [0, 2], [9, 9]]  # L_ar = 4 + 4 = 8, and the bound 1.


def test_reconstruction_loss_matches_equations_6_to_9():
    assert compute_loss(PREDICTABLE_AUDIO, reconstruction=True) == 4
    assert compute_loss(PREDICTABLE_AUDIO, reconstruction=True, l2="mean") == 2
    assert compute_loss(PREDICTABLE_AUDIO, upper_bound=True) == 0
    assert compute_loss(PREDICTABLE_AUDIO, upper_bound=True, margin=22) == 1
    assert compute_loss(UNPREDICTABLE_AUDIO, upper_bound=True).item() == pytest.approx(7.05)
    assert compute_loss(
        UNPREDICTABLE_AUDIO, upper_bound=True, reconstruction=True
    ).item() == pytest.approx(15.05)


def test_masking_zeroes_audio_but_not_video():
    def sum_modalities(features):
        return features.audio + features.video

    assert (
        compute_loss(PREDICTABLE_AUDIO, sum_modalities, reconstruction=True) == (3 - 1) ** 2 + 4**2
    )


@pytest.mark.parametrize(("bound_gradient", "gradient"), [(True, [6, 4]), (False, [4, 4])])
def test_bound_gradient_is_configurable(bound_gradient, gradient):
    # With a bias b, L_ar has the gradient 2 (3 - 1, 2 - 0), and the bound 2 (0 - 1, 0 - 0).
    bias = torch.zeros(2, requires_grad=True)
    settings = {"upper_bound": True, "bound_gradient": bound_gradient}
    compute_loss(
        UNPREDICTABLE_AUDIO, lambda features: sum_adjacent_steps(features) + bias, **settings
    ).backward()
    assert bias.grad.tolist() == gradient


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.integers(1, 6), st.integers(0, 99))
def test_masks_are_sampled_within_clips_and_dilated(lengths, distance, seed):
    valid = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = sample_mask(valid, 0.1, [np.random.default_rng(seed)] * len(lengths))
    assert not (mask & ~valid).any()
    for length, row, dilated in zip(lengths, mask, dilate_mask(mask, distance), strict=True):
        indices = row.nonzero()[:, 0].tolist()
        assert len(indices) == 1 if length < 15 else abs(len(indices) - length / 10) <= 0.5
        assert dilated.tolist() == [
            any(abs(n - m) <= distance for m in indices) for n in range(len(row))
        ]


def test_concatenate_padded_moves_padding_to_end():
    first = torch.tensor([[1.0, 2, 0], [3, 0, 0]])
    second = torch.tensor([[4.0, 0], [5, 6]])
    states, is_valid = concatenate_padded(
        (first[..., None], first > 0), (second[..., None], second > 0)
    )
    assert states[..., 0].tolist() == [[1, 2, 4], [3, 5, 6]]
    assert is_valid.all()
