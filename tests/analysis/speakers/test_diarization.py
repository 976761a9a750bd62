import tracemalloc
from itertools import groupby, pairwise, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.speakers.diarization import build_turns, find_speaker_turns
from harken.analysis.speakers.encoder import EMBEDDING_SIZE, STEP_SAMPLES, SpeakerEncoder
from harken.media import RATE, Media


@pytest.fixture(scope="module")
def encoder():
    return SpeakerEncoder()


@pytest.fixture(scope="module")
def utterances(data_directory):
    """Four utterances by each of three speakers that the encoder was not trained on."""
    paths = sorted((data_directory / "sounds/librispeech_dev").iterdir())
    return [
        [np.concatenate(list(Media(path).sound())) for path in paths[start : start + 4]]
        for start in (0, 10, 20)
    ]


def diarize_clips(encoder, clips):
    """Return the speaker at the middle of each of the consecutive `clips`."""
    regions = list(pairwise(np.cumsum([0, *map(len, clips)]) / RATE))
    turns = find_speaker_turns(encoder, iter(clips), regions)
    return [next(turn.speaker for turn in turns if turn.end > np.mean(span)) for span in regions]


def test_real_speakers_are_told_apart_without_pauses(encoder, utterances):
    clips = [clip for group in zip(*utterances, strict=True) for clip in group]
    speakers = diarize_clips(encoder, clips)
    assert set(speakers) == {1, 2, 3}
    assert np.mean(np.equal(speakers, [1, 2, 3] * 4)) >= 0.9


def test_one_speaker_stays_one_at_any_level(encoder, utterances):
    for clips in utterances:
        scaled = [clip * gain for clip, gain in zip(clips, (1, 0.03, 0.3, 1), strict=True)]
        assert diarize_clips(encoder, scaled) == [1] * 4


def test_embeddings_do_not_depend_on_blocks_or_chunks(encoder, example):
    samples, steps = np.concatenate(list(Media(example).sound())), np.arange(5, 70)
    expected = encoder.embed_steps([samples], steps)
    shifted = np.pad(samples, (20 * STEP_SAMPLES, 0))
    actual = encoder.embed_steps(np.array_split(shifted, 37), steps + 20)
    assert np.abs(actual - expected).max() < 1e-2 * np.abs(expected).max()


def test_silence_and_missing_audio_are_handled(encoder):
    assert find_speaker_turns(encoder, [], []) == []
    turns = find_speaker_turns(encoder, [np.zeros(RATE, np.float32)], [(0, 0.01), (50, 51)])
    assert [turn.speaker for turn in turns] == [1, 1]


def test_samples_are_not_kept(encoder):
    blocks = (block.copy() for block in repeat(np.ones(RATE, np.float32), 3600))
    tracemalloc.start()
    try:
        assert len(find_speaker_turns(encoder, blocks, [(1, 2), (3590, 3591)])) == 2
        assert tracemalloc.get_traced_memory()[1] < 10e6  # The hour's samples are 230 MB.
    finally:
        tracemalloc.stop()


def make_embeddings(speakers, steps_per_turn, seed):
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(speakers) * steps_per_turn, 128))
    return np.eye(EMBEDDING_SIZE)[np.repeat(speakers, steps_per_turn)] + noise


@given(st.lists(st.integers(0, 4), min_size=1, max_size=10), st.integers(26, 40))
def test_distinct_voices_are_recovered(speakers, steps_per_turn):
    embeddings = make_embeddings(speakers, steps_per_turn, seed=0)
    rows = np.arange(len(embeddings))
    turns = build_turns(rows + rows // steps_per_turn, embeddings)  # A pause after each turn.
    order = list(dict.fromkeys(speakers))
    expected = [order.index(speaker) + 1 for speaker, _ in groupby(speakers)]
    assert [turn.speaker for turn in turns] == expected


@pytest.mark.parametrize(("turn_count", "expected_count"), [(2, 1), (8, 2)])
def test_similar_voices_are_two_speakers_only_if_they_alternate(turn_count, expected_count):
    embeddings = make_embeddings([0, 1] * (turn_count // 2), 400 // turn_count, seed=2) * 0.95
    embeddings[:, 2] += 1  # A shared component, which gives a cosine of 0.53.
    rows = np.arange(len(embeddings))
    turns = build_turns(rows + rows // 50, embeddings)
    assert len({turn.speaker for turn in turns}) == expected_count


def test_short_replies_without_pauses_go_to_a_known_speaker():
    speakers = [*[0] * 20, *[1] * 20, *[0] * 6, 1, *[0] * 6]
    embeddings = make_embeddings(speakers, 3, seed=0) / 4
    embeddings[:, 2] += 0.2
    turns = build_turns(np.arange(len(embeddings)), embeddings)
    assert [turn.speaker for turn in turns] == [1, 2, 1, 2, 1]


@pytest.mark.parametrize(("pause_steps", "expected_count"), [(6, 1), (7, 2)])
def test_a_turn_includes_pauses_of_under_a_second(pause_steps, expected_count):
    rows = np.arange(40)
    turns = build_turns(rows + (rows >= 20) * pause_steps, make_embeddings([0], 40, seed=0))
    assert len(turns) == expected_count


def test_a_brief_speaker_is_found_in_a_long_recording():
    embeddings = make_embeddings([0, 1] * 60 + [2] + [0, 1] * 60, 30, seed=1)
    turns = build_turns(np.arange(len(embeddings)), embeddings)
    assert [turn.speaker for turn in turns] == [1, 2] * 60 + [3] + [1, 2] * 60
