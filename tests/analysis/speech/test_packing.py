import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.speech.activity import FRAME_SAMPLES, VoiceActivity
from harken.analysis.speech.packing import MAX_WINDOW_FRAMES, plan_windows, read_window
from harken.media import SampleBuffer

RUN_LENGTHS = st.lists(st.integers(1, 1200), min_size=1, max_size=12)


def create_activity(run_lengths, first_frame=0, noise_level=1e-4):
    """Alternate silence and speech."""
    is_speech = np.repeat(np.arange(len(run_lengths)) % 2, run_lengths)
    return VoiceActivity(first_frame, is_speech.astype("f4"), np.where(is_speech, 0.1, noise_level))


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 60)), max_size=8), st.integers(1, 30))
def test_sample_buffer_reads_match_slices(reads, block_count):
    samples = np.arange(200, dtype=np.float32)
    buffer, start = SampleBuffer(lambda offset: np.array_split(samples[offset:], block_count)), 0
    for advance, length in reads:
        start += advance
        end = start + length
        assert buffer.read(start, end).tolist() == samples[start:end].tolist()


@given(RUN_LENGTHS, st.sampled_from([1e-4, 0.1]))
def test_windows_hold_each_speech_frame_once(run_lengths, noise_level):
    activity = create_activity(run_lengths, noise_level=noise_level)
    windows = plan_windows(activity)
    indices = np.concatenate([np.zeros(0, int), *windows])
    assert all(len(window) <= MAX_WINDOW_FRAMES for window in windows)
    assert (np.diff(indices) > 0).all()
    assert activity.is_speech[indices].sum() == activity.is_speech.sum()


def test_distant_passages_share_a_window_that_maps_back_to_the_file():
    activity = create_activity([50, 100, 3000, 100], first_frame=7)
    samples = np.repeat(np.arange(3257, dtype="f4"), FRAME_SAMPLES)[:-100]
    (indices,) = plan_windows(activity)
    window = read_window(SampleBuffer(lambda offset: [samples[offset:]]), activity, indices)
    assert len(window.frames) < 220 and len(window.clips) == len(window.passages) == 2
    assert window.samples[:, 0].tolist() == window.frames.tolist()
    assert window.get_times(0, len(window.frames)) == pytest.approx((1.7, 104.22), abs=0.01)


def test_window_ends_in_the_longest_nearby_pause():
    first, second = plan_windows(create_activity([1, 780, 5, 50, 8, 50, 5, 500]))
    assert second[0] == first[-1] + 1 and 836 < second[0] < 844


@pytest.mark.parametrize(("noise_level", "is_kept"), [(1e-4, False), (0.05, True)])
def test_short_gap_is_kept_only_if_it_could_hide_speech(noise_level, is_kept):
    (window,) = plan_windows(create_activity([1, 100, 40, 100], noise_level=noise_level))
    assert (121 in window) == is_kept
