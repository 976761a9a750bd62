from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.sound.detection import assemble_soundtrack, combine_scores, detect_sounds
from harken.analysis.sound.labels import (
    format_cue,
    get_ancestors,
    load_labels,
    load_unsupported_sounds,
)
from harken.analysis.time_steps import STEP_SAMPLES, STEP_SECONDS, WINDOW_STEPS
from harken.media import RATE
from harken.runs import find_runs

LABELS = ["animal", "dog", "bark", "music", "flute"]
LABEL_SET = SimpleNamespace(labels=LABELS, compute_margins=lambda scores: 10 * scores - 1)


def make_soundtrack(window_count=1, **scores):
    step_probabilities = np.full((WINDOW_STEPS, 5), 0.01)
    step_probabilities[10:15] = 1
    window_probabilities = np.array([scores.get(name, 0.0) for name in LABELS])
    step_scores = combine_scores(LABELS, step_probabilities, window_probabilities)
    windows = [(index * WINDOW_STEPS, step_scores) for index in range(window_count)]
    return assemble_soundtrack(LABEL_SET, windows, window_count * 10.08)


def list_events(soundtrack):
    return [(event.label, event.start, event.end) for event in soundtrack.events]


def detect_long_file_events(*activations):
    step_scores = np.zeros((1000, 5))
    for names, start, end, score in activations:
        step_scores[start:end, np.isin(LABELS, names)] = score
    return list_events(assemble_soundtrack(LABEL_SET, [(0, step_scores)], 240))


def test_only_the_most_specific_label_is_reported():
    assert list_events(make_soundtrack(animal=0.9, dog=0.9, bark=0.8)) == [("bark", 2.4, 3.6)]


def test_confident_parent_suppresses_uncertain_child():
    assert make_soundtrack(music=0.99, flute=0.45).events_by_label.keys() == {"music"}


def test_brief_child_does_not_suppress_its_parent():
    step_scores = np.zeros((100, 5))
    step_scores[:, 3], step_scores[10:15, 4] = 0.95, 0.7
    soundtrack = assemble_soundtrack(LABEL_SET, [(0, step_scores)], 24)
    assert list_events(soundtrack) == [("flute", 2.4, 3.6), ("music", 3.6, 24)]


def test_simultaneous_labels_are_both_reported_only_if_confident():
    assert make_soundtrack(bark=0.85, music=0.9).events_by_label.keys() == {"bark", "music"}
    assert make_soundtrack(bark=0.5, music=0.9).events_by_label.keys() == {"music"}


def test_score_propagates_to_ancestors():
    assert make_soundtrack(bark=0.7).scores["animal"] == pytest.approx(0.7, abs=1e-3)


def test_low_score_is_reported_only_when_queried():
    soundtrack = make_soundtrack(bark=0.15)
    assert soundtrack.may_contain("bark")
    assert not soundtrack.events
    assert not make_soundtrack(window_count=40, bark=0.15).may_contain("bark")


@given(st.lists(st.booleans(), max_size=60), st.integers(0, 4))
def test_runs_cover_every_true_step_and_end_on_true_steps(mask, max_gap):
    runs = find_runs(np.array(mask, bool), max_gap)
    covered = {step for start, end in runs for step in range(start, end)}
    assert {step for step, is_active in enumerate(mask) if is_active} <= covered
    assert all(mask[start] and mask[end - 1] for start, end in runs)
    assert all(later[0] - earlier[1] > max_gap for earlier, later in pairwise(runs))


@given(st.integers(0, 200), st.integers(1, 50))
def test_click_keeps_its_timestamp_at_any_stream_position(step, trailing_steps):
    def score_windows(windows):
        peaks = np.abs(windows).reshape(len(windows), WINDOW_STEPS, STEP_SAMPLES).max(2)[..., None]
        return peaks, peaks.max(1), peaks

    samples = np.zeros((step + trailing_steps) * STEP_SAMPLES, np.float32)
    samples[step * STEP_SAMPLES + 5] = 1
    classifier = SimpleNamespace(
        labels=["click"], compute_margins=np.negative, projection=None, score_windows=score_windows
    )
    (event,) = detect_sounds(np.array_split(samples, 7), classifier).events
    assert event.start == pytest.approx(step * STEP_SECONDS)


def test_dither_with_dc_offset_is_silent():
    dither = np.random.default_rng(0).integers(-1, 2, 3 * RATE) / 32768 + 0.01
    assert detect_sounds([dither], LABEL_SET).is_silent


def test_label_table_is_consistent():
    labels = load_labels()
    phrases = {label.phrase for label in labels.values()}
    assert len(labels) >= 150
    assert all(name == name.lower() and get_ancestors(name) <= labels.keys() for name in labels)
    assert len(phrases) == len(labels)
    assert phrases.isdisjoint(load_unsupported_sounds())
    assert (format_cue("bark"), format_cue("male speech, man speaking")) == ("dog barking", None)


def test_child_does_not_suppress_a_distant_parent_event():
    events = detect_long_file_events((["dog", "bark"], 10, 15, 0.9), (["dog"], 900, 905, 0.7))
    assert events == [("bark", 2.4, 3.6), ("dog", 216, 217.2)]


def test_long_event_is_merged_across_scenes():
    events = detect_long_file_events((["music"], 0, 1000, 0.9), (["flute"], 0, 210, 0.8))
    assert events == [("music", 0, 240)]


def test_uncertain_event_is_listed_only_if_isolated():
    assert detect_long_file_events((["dog", "bark"], 10, 15, 0.35)) == [("bark", 2.4, 3.6)]
    events = detect_long_file_events((["bark"], 10, 15, 0.35), (["music"], 0, 25, 0.9))
    assert events == [("music", 0, 6)]
