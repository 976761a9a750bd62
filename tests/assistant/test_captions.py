import numpy as np
import pytest

from harken.analysis.sound.labels import include_ancestors
from harken.analysis.sound.soundtrack import GUESS_SCORE_THRESHOLD
from harken.captioning.grounding import parse_claims
from harken.errors import UsageError
from harken.media import RATE

ALARM_LABELS = {"alarm", "beep, bleep"}


def get_claimed_labels(caption):
    return include_ancestors(*(name for claim in parse_claims(caption) for name in claim.labels))


def test_a_clip_gets_one_sentence_about_its_sounds(assistant, example):
    result = assistant.caption(example)
    assert result.caption.startswith("A man") and result.caption.endswith(".") and not result.timed
    assert get_claimed_labels(result.caption) & {*ALARM_LABELS, "bell"}
    scores = assistant.listen(example, speech=False).scores
    assert all(
        max(map(scores.get, claim.labels)) >= GUESS_SCORE_THRESHOLD
        for claim in parse_claims(result.caption)
    )
    assert "speech" not in get_claimed_labels(assistant.caption(example, start=6).caption)


def test_silence_and_no_soundtrack_are_captioned_as_silence(assistant, write_media_file):
    assert (
        assistant.caption(write_media_file("still.m4a", {0: np.zeros(RATE, "f4")})).caption
        == "Silence."
    )
    assert assistant.caption(write_media_file("mute.mp4", times=[0, 1])).caption.startswith(
        "Silence"
    )


def test_a_long_file_gets_timed_captions(assistant, write_media_file, example_sound):
    speech, alarm = example_sound[: 4 * RATE], example_sound[6 * RATE : 9 * RATE]
    sound = np.concatenate([speech, np.zeros(36 * RATE, "f4"), alarm])
    result = assistant.caption(write_media_file("long.wav", {0: sound}, audio="pcm_s16le"))
    first, silent, last = result.timed
    assert (
        "speech" in get_claimed_labels(first.caption)
        and get_claimed_labels(last.caption) & ALARM_LABELS
    )
    assert silent.caption == "Silence." and 4 < silent.start < 10 and 30 < silent.end < 40
    assert (first.start, last.end) == (0, 43)
    assert (
        "speech" in get_claimed_labels(result.caption)
        and get_claimed_labels(result.caption) & ALARM_LABELS
    )


def test_corrected_parameter_controls_correction(assistant, example, monkeypatch):
    monkeypatch.setattr(
        assistant.models.captioner, "generate_caption", lambda *_: "a dog barks and a"
    )
    assert assistant.caption(example).caption == "A dog barks."
    assert assistant.caption(example, corrected=False).caption == "A dog barks and a."


@pytest.mark.parametrize(
    ("sound", "word"),
    [("bark", "dog"), ("piano", "piano"), ("toilet flush", "toilet"), ("doorbell", "doorbell")],
)
def test_captioner_maps_other_classifier_labels_by_name(assistant, sound, word):
    captioner = assistant.models.captioner
    labels = ["unknown label", *reversed(captioner.labels)]
    step_scores = np.array(
        [[0.9 * (name in include_ancestors(sound)) + 0.004 for name in labels]] * 40
    )
    assert word in captioner.generate_caption(labels, step_scores)
    with pytest.raises(UsageError, match="The sound classifier lacks"):
        captioner.generate_caption(labels[:50], step_scores[:, :50])
