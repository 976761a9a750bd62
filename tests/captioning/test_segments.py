from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.sound.soundtrack import Soundtrack
from harken.analysis.time_steps import HOP_STEPS, STEP_SECONDS
from harken.captioning.grounding import UNCLEAR_CAPTION
from harken.captioning.segments import SILENCE_CAPTION, caption_soundtrack

CLAUSES = ["a dog barks", "rain falls", "a bell rings", "wind blows"]
SILENT, UNCLEAR = None, -1


def make_soundtrack(windows, first_step=0):
    """Each of `windows` is SILENT, UNCLEAR or an index into CLAUSES."""
    rows = [np.eye(5)[w, :4] + 0.01 if w is not SILENT else np.zeros(4) for w in windows]
    step_scores = np.repeat(rows, HOP_STEPS, axis=0)[first_step:]
    duration, start = len(step_scores) * STEP_SECONDS, first_step * STEP_SECONDS
    active_window_count = sum(window is not SILENT for window in windows)
    return Soundtrack(CLAUSES, np.zeros(4), step_scores, duration, active_window_count, start)


def generate_caption(step_scores):
    columns = dict.fromkeys(np.nonzero(step_scores > 0.5)[1])
    return " then ".join(CLAUSES[column] for column in columns) or UNCLEAR_CAPTION


def caption_windows(windows):
    return caption_soundtrack(make_soundtrack(windows), generate_caption)


def test_short_clip_has_one_caption():
    assert caption_windows([0, 1, 1]) == ("a dog barks then rain falls", [])
    assert caption_windows([SILENT]) == (SILENCE_CAPTION, [])
    assert caption_windows([UNCLEAR]) == (UNCLEAR_CAPTION, [])


def test_summary_names_the_longest_sounds_in_order():
    summary, timed = caption_windows([2] + [1] * 5 + [SILENT] * 30 + [0] * 9)
    assert summary == "rain falls then a dog barks"
    assert [part.caption for part in timed] == [CLAUSES[2], CLAUSES[1], SILENCE_CAPTION, CLAUSES[0]]


def test_single_clear_sound_is_the_summary_of_a_long_file():
    assert caption_windows([UNCLEAR] * 40 + [0] + [SILENT] * 9)[0] == "a dog barks"


def test_paraphrases_merge_into_one_timed_caption():
    paraphrases = iter(["a dog barks", "dogs are barking", "a dog barks loudly", "a dog barks"])
    assert len(caption_soundtrack(make_soundtrack([0] * 4), lambda _: next(paraphrases))[1]) == 1


@given(
    st.lists(st.sampled_from([0, 1, SILENT, UNCLEAR]), min_size=5, max_size=20), st.integers(0, 27)
)
def test_timed_captions_cover_the_span_and_match_each_window(windows, first_step):
    soundtrack = make_soundtrack(windows, first_step)
    _, timed = caption_soundtrack(soundtrack, generate_caption)
    assert timed[0].start == round(soundtrack.start, 2)
    assert timed[-1].end == round(soundtrack.start + soundtrack.duration, 2)
    assert all(a.end == b.start and a.caption != b.caption for a, b in pairwise(timed))
    expected = {SILENT: SILENCE_CAPTION, UNCLEAR: UNCLEAR_CAPTION, 0: CLAUSES[0], 1: CLAUSES[1]}
    for index, window in enumerate(windows):
        time = (index + 0.9) * HOP_STEPS * STEP_SECONDS
        assert next(c.caption for c in timed if c.start <= time < c.end) == expected[window]
