from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harken.captioning import decoding
from harken.captioning import network as network_module
from harken.captioning.captioner import resample_scores
from harken.captioning.decoding import mask_special_tokens, search_captions
from harken.captioning.network import CaptionModel
from harken.captioning.vocabulary import END, START, CaptionVocabulary

WORD_COUNT = 7


@pytest.fixture(params=["gru", "transformer"])
def network(request):
    torch.manual_seed(0)
    model = CaptionModel(5, WORD_COUNT, decoder=request.param, width=16, layers=2)
    return model.eval().requires_grad_(False)


def predict_next_token(network, tokens, memory, past):
    logits, state = network(tokens[:, None], memory, past)
    return mask_special_tokens(logits, is_first=past is None)[:, 0].log_softmax(-1), state


def search_network(network, memory, beam_count):
    def decode_step(tokens, state):
        past = torch.tensor(state) if state.ndim > 1 else None
        outputs = network(torch.tensor(tokens), memory.expand(len(tokens), -1, -1), past)
        return [output.numpy() for output in outputs]

    return search_captions(decode_step, np.zeros(1), beam_count)


def test_encoder_has_three_bidirectional_gru_layers(network):
    assert network.encoder.gru.num_layers == 3
    scores = torch.rand(1, 6, 5)
    altered = torch.cat([scores[:, :-1], 1 - scores[:, -1:]], dim=1)
    assert not torch.allclose(network.encoder(scores)[:, 0], network.encoder(altered)[:, 0])


def test_incremental_decoding_matches_teacher_forcing(network):
    memory, tokens = network.encoder(torch.rand(3, 6, 5)), torch.randint(WORD_COUNT, (3, 5))
    past, steps = None, []
    for column in tokens.T:
        logits, past = network(column[:, None], memory, past)
        steps.append(logits)
    torch.testing.assert_close(torch.cat(steps, 1), network(tokens, memory)[0], atol=1e-5, rtol=0)


def test_wide_beam_matches_exhaustive_search(network, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_CAPTION_TOKENS", 3)
    monkeypatch.setattr(network_module, "MAX_CAPTION_TOKENS", 3)
    memory = network.encoder(torch.rand(1, 6, 5))

    def score_caption(tokens):
        past, total = None, 0
        for previous_token, token in zip([START, *tokens], tokens, strict=False):
            scores, past = predict_next_token(network, torch.tensor([previous_token]), memory, past)
            total += scores[0, token]
        return total / len(tokens) ** decoding.LENGTH_POWER

    candidates = [[*words, END][:3] for n in (1, 2, 3) for words in product((4, 5, 6), repeat=n)]
    assert search_network(network, memory, 100) == sorted(
        candidates, key=score_caption, reverse=True
    )
    assert search_network(network, memory, 1) == network.generate_tokens(memory).tolist()


def test_samples_follow_the_predicted_distribution(network, monkeypatch):
    monkeypatch.setattr(network_module, "MAX_CAPTION_TOKENS", 1)
    memory = network.encoder(torch.rand(1, 2, 5))
    samples = network.generate_tokens(memory.expand(4000, -1, -1), torch.Generator().manual_seed(0))
    expected = predict_next_token(network, torch.tensor([START]), memory, None)[0][0].exp()
    assert samples.min() == 4
    torch.testing.assert_close(samples[:, 0].bincount() / 4000, expected, atol=0.03, rtol=0)


@given(st.integers(1, 200), st.integers(1, 50))
def test_resampling_preserves_each_label_peak(length, step_count):
    step_scores = np.random.default_rng(length).random((length, 3))
    assert resample_scores(step_scores, step_count).shape == (step_count, 3)
    assert (resample_scores(step_scores, step_count).max(0) == step_scores.max(0)).all()


def test_vocabulary_round_trips_commas_and_hyphens():
    caption = "A man's voice, a high-pitched beep, and rain."
    vocabulary = CaptionVocabulary.from_captions([caption], 1)
    assert vocabulary.decode(vocabulary.encode(caption)) == caption.lower()[:-1]
