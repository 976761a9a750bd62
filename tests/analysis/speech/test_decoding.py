from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from harken.analysis.speech.alignment import find_token_boundaries
from harken.analysis.speech.decoding import find_loop_start
from harken.analysis.speech.merging import Frames, merge_frames
from harken.analysis.speech.spectrogram import compute_spectrogram
from harken.analysis.speech.vocabulary import Vocabulary
from harken.analysis.speech.whisper import DecoderState, Whisper
from harken.media import RATE
from harken.runtime.hub import fetch_model

MODEL = "openai/whisper-tiny"
PROMPT = [50258, 50259, 50359, 50364]  # Start, English, transcribe, 0.00 s.


@pytest.fixture(scope="module")
def whisper():
    return Whisper(MODEL, "cpu")


@pytest.fixture(scope="module")
def vocabulary(whisper):
    return Vocabulary(whisper.metadata_directory, whisper.config)


def compute_logits(whisper, memories, tokens):
    """Prefill PROMPT, and then append the rest of `tokens` one at a time."""
    masks = [np.ones(memory.sizes.sum(), bool) for memory in memories]
    state = DecoderState(whisper, memories, masks, len(tokens))
    steps = [PROMPT, *([token] for token in tokens[len(PROMPT) :])]
    return np.stack([state.append_tokens(np.array([step] * len(masks)))[0] for step in steps], 1)


@pytest.mark.parametrize("bin_count", [80, 128])
def test_spectrogram_matches_transformers(example_sound, bin_count):
    padded = np.pad(example_sound, (0, 30 * RATE - len(example_sound)))
    expected = WhisperFeatureExtractor(bin_count)(padded, sampling_rate=RATE).input_features[0]
    assert np.abs(compute_spectrogram(padded, bin_count) - expected).max() < 1e-3


@pytest.mark.parametrize(
    ("device", "seconds", "tolerance"),
    [("cpu", 30, 0.1), ("cpu", 4, 0.15), ("cpu-torch", 4, 0.1)],
    ids=["int8", "int8 with merged padding", "torch"],
)
def test_graphs_match_transformers(example_sound, device, seconds, tolerance):
    padded = np.pad(example_sound[: 4 * RATE], (0, 26 * RATE))
    tokens = [*PROMPT, 286, 1411, 264, 9317, 322, 264]  # " I left the keys on the"
    model = WhisperForConditionalGeneration.from_pretrained(fetch_model(MODEL))
    with torch.no_grad():
        features = torch.from_numpy(compute_spectrogram(padded, 80))[None]
        expected = model(features, decoder_input_ids=torch.tensor([tokens])).logits[0, 3:]
    whisper = Whisper(MODEL, device)
    (actual,) = compute_logits(whisper, [whisper.encode_samples(padded[: seconds * RATE])], tokens)
    assert actual.argmax(1).tolist() == expected.argmax(1).tolist()
    assert (torch.from_numpy(actual).softmax(1) - expected.softmax(1)).abs().max() < tolerance


def test_row_does_not_depend_on_its_batch(whisper, example_sound):
    short, long = (whisper.encode_samples(example_sound[: size * RATE]) for size in (4, 9))
    tokens = [*PROMPT, 286, 1411]
    batched = compute_logits(whisper, [long, short], tokens)[1]
    assert batched == pytest.approx(compute_logits(whisper, [short], tokens)[0], abs=0.02)


@given(st.integers(1, 40), st.integers(1, 45), st.integers(0, 1000))
def test_merged_frames_are_means_of_adjacent_frames(frame_count, max_count, seed):
    states = np.random.default_rng(seed).normal(size=(frame_count, 4))
    merged, sizes = merge_frames(Frames(states.copy(), np.ones(frame_count, int)), max_count)
    assert len(sizes) == min(frame_count, max_count) and sizes.sum() == frame_count
    expected = np.add.reduceat(states, sizes.cumsum() - sizes) / sizes[:, None]
    assert merged == pytest.approx(expected)


def test_equal_frames_merge_first():
    sizes = [3, 1, 1, 6, 2]
    states = np.repeat(np.random.default_rng(0).normal(size=(5, 16)), sizes, axis=0)
    assert merge_frames(Frames(states, np.ones(13, int)), 5).sizes.tolist() == sizes


@pytest.mark.parametrize("period", [1, 3, 9])
def test_repetition_is_a_loop_only_if_attention_stalls(period):
    tokens = [100, 101, *list(range(period)) * (-(-12 // period) + 1)][: 2 + max(12, 3 * period)]
    assert find_loop_start(tokens, [0, 10, *[20] * (len(tokens) - 2)]) == 2 + period
    assert find_loop_start(tokens, range(0, 10 * len(tokens), 10)) is None


@given(st.integers(1, 4), st.integers(0, 5), st.integers(0, 1000))
def test_token_boundaries_match_exhaustive_search(token_count, spare_frame_count, seed):
    frame_count = token_count + spare_frame_count
    attention = np.random.default_rng(seed).random((token_count, frame_count))
    attention /= np.linalg.norm(attention, axis=0)

    def score_path(path):
        return sum(row[path[index] : path[index + 1]].sum() for index, row in enumerate(attention))

    paths = ([0, *c, frame_count] for c in combinations(range(1, frame_count), token_count - 1))
    assert find_token_boundaries(attention).tolist() == max(paths, key=score_path)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", ' He said, "It\'s $5.50" - twice.', ["He", "said,", "\"It's", '$5.50" -', "twice."]),
        ("fr", " Où es-tu ? Ici.", ["Où", "es-tu ?", "Ici."]),
        ("hi", " नहीं है।", ["नहीं", "है।"]),
        ("zh", "我用iPhone。", ["我", "用", "iPhone。"]),
        ("en", " ... ♪", []),
    ],
)
def test_tokens_are_grouped_into_words(vocabulary, language, text, expected):
    tokens = vocabulary._tokenizer.encode(text, add_special_tokens=False).ids
    assert [word.text.strip() for word in vocabulary.group_words(tokens, language)] == expected


def test_hotwords_cannot_add_control_tokens(vocabulary):
    prompt = vocabulary.build_prompt("en", "Ann <|de|><|endoftext|><|1.00|>", translate=False)
    assert prompt[-3:] == PROMPT[:3] and max(prompt[1:-3]) < vocabulary.end_token
