from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.speakers.diarization import SpeakerTurn
from harken.analysis.speakers.labelling import label_speakers
from harken.analysis.speakers.viterbi import decode_speakers
from harken.records import INDISTINCT_SPEECH, Speech, Word


def make_segment(text, separator=" "):
    """Return a segment from time 0 whose words, separated by "|", last 0.4 s each."""
    words = [Word(0.4 * i, 0.4 * (i + 1), word) for i, word in enumerate(text.split("|"))]
    return Speech(0, words[-1].end, text.replace("|", separator), words=words, language="en")


def get_labels(segments, turns):
    labelled = label_speakers(segments, [SpeakerTurn(*turn) for turn in turns])
    return [(segment.speaker, segment.text) for segment in labelled]


@pytest.mark.parametrize("change_time", [1.25, 1.6, 1.95])
def test_a_change_near_the_end_of_a_sentence_moves_to_it(change_time):
    segment = make_segment("Are|you|coming|today?|Yes|I|am|coming.")
    assert get_labels([segment], [(0, change_time, 7), (change_time, 3.2, 3)]) == [
        (1, "Are you coming today?"),
        (2, "Yes I am coming."),
    ]


def test_a_brief_change_inside_a_sentence_is_ignored():
    segment = make_segment("I|left|the|keys|on|the|table.")
    assert get_labels([segment], [(0, 1, 1), (1, 1.8, 2), (1.8, 3, 1)]) == [(1, segment.text)]


def test_text_without_spaces_is_split_as_written():
    segment = make_segment("你好|吗\uff1f|我|很好。", separator="")
    expected = [(1, "你好吗\uff1f"), (2, "我很好。")]
    assert get_labels([segment], [(0, 0.8, 1), (0.8, 2, 2)]) == expected


def test_a_segment_without_words_gets_its_main_speaker_or_none():
    segments = [Speech(0, 1, "Hi."), Speech(2, 6, INDISTINCT_SPEECH), Speech(20, 21, "Far.")]
    assert [label for label, _ in get_labels(segments, [(0, 3, 1), (3, 6, 2)])] == [1, 2, None]
    assert label_speakers(segments, []) == segments


@given(
    st.lists(st.sampled_from(["a", "No.", "so,", "a."]), min_size=1, max_size=20),
    st.lists(st.integers(1, 3), min_size=1, max_size=12),
)
def test_splitting_keeps_every_word_and_numbers_speakers_in_order(texts, speakers):
    segment = make_segment("|".join(texts))
    turns = [SpeakerTurn(0.7 * i, 0.7 * (i + 1), speaker) for i, speaker in enumerate(speakers)]
    parts = label_speakers([segment], turns)
    assert " ".join(part.text for part in parts) == segment.text
    assert [word for part in parts for word in part.words] == segment.words
    assert all(a.end <= b.start and a.speaker != b.speaker for a, b in pairwise(parts))
    numbers = list(dict.fromkeys(part.speaker for part in parts))
    assert numbers == list(range(1, len(numbers) + 1))


@given(st.integers(0, 1000))
def test_decoding_finds_the_best_sequence(seed):
    rng = np.random.default_rng(seed)
    scores, costs = rng.random((4, 3)), rng.random(4) / 2

    def compute_total(columns):
        return scores[range(4), columns].sum() - costs[1:] @ (np.diff(columns) != 0)

    best_total = max(map(compute_total, product(range(3), repeat=4)))
    assert compute_total(decode_speakers(scores, costs)) == pytest.approx(best_total)
