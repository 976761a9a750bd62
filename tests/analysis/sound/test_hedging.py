import pytest

from harken.analysis.sound.hedging import format_sound_cue
from harken.generators.structured.findings import Finding
from harken.generators.structured.phrases import format_claim
from harken.records import Sound


@pytest.mark.parametrize(
    ("label", "score", "expected"),
    [
        ("gunshot, gunfire", 0.7, "possibly gunfire"),
        ("machine gun", 0.79, "possibly machine gun"),
        ("police car (siren)", 0.5, "possibly police siren"),
        ("shatter", 0.8, "glass breaking"),
        ("rain", 0.45, "rain"),
        ("speech", 0.5, None),
    ],
)
def test_only_doubtful_alarming_cues_are_hedged(label, score, expected):
    assert format_sound_cue(Sound(label, 0, 1, score)) == expected


@pytest.mark.parametrize(
    ("label", "score", "expected"),
    [
        ("rain", 0.7, "I hear rain"),
        ("screaming", 0.7, "I think I hear screaming"),
        ("screaming", 0.9, "I hear screaming"),
    ],
)
def test_alarming_label_needs_a_higher_score_in_answers(label, score, expected):
    assert format_claim(Finding(label, [Sound(label, 0, 1, score)])) == expected
