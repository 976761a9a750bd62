"""One suite for the four backbones that HEAR trains, each on its real base model."""

from dataclasses import replace

import pytest
import torch

from harken.generators.dialogue import Decoding, DialogueBatch, Features, PromptDialogue, PromptTurn
from harken.hear.backbones.base import make_causal_layout
from harken.hear.backbones.mtn import build_word_list
from harken.hear.model import build_backbone
from harken.hear.settings import BackboneSettings

AUDIO_WIDTH, VIDEO_WIDTH = 6, 10
BASES = {
    "t5": {"base": "google/flan-t5-small"},
    "gpt2": {"base": "distilbert/distilgpt2"},
    "mtn": {"blocks": 2, "width": 64},
    "smolvlm": {"base": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"},
}
WORDS = build_word_list(["a man dog sings barks what is heard who yes no does he ? ."] * 2)
SHORT_DIALOGUE = PromptDialogue((PromptTurn("who sings?", "a man."),))
LONG_DIALOGUE = PromptDialogue(
    (
        PromptTurn("what is heard?", "a dog barks."),
        PromptTurn("does a man sing?", "no. a dog barks."),
    ),
    caption="a man is with a dog.",
)


@pytest.fixture(scope="module", params=list(BASES))
def backbone(request):
    torch.manual_seed(0)
    settings = BackboneSettings(backbone=request.param, time_codes=True, **BASES[request.param])
    model = build_backbone(settings, AUDIO_WIDTH + VIDEO_WIDTH, WORDS).eval()
    with torch.no_grad():
        yield model


def make_batch(*rows):
    """Return a batch of (dialogue, step count) rows. The padding is deliberately non-zero."""
    max_step_count = max(step_count for _, step_count in rows)
    values = torch.full((len(rows), max_step_count, AUDIO_WIDTH + VIDEO_WIDTH), 9.0)
    for row, (_, step_count) in zip(values, rows, strict=True):
        row[:step_count] = torch.randn(
            step_count, len(row[0]), generator=torch.Generator().manual_seed(step_count)
        )
    valid = torch.arange(max_step_count) < torch.tensor([[step_count] for _, step_count in rows])
    features = Features(values[..., :AUDIO_WIDTH], values[..., AUDIO_WIDTH:], valid)
    return DialogueBatch([dialogue for dialogue, _ in rows], features=features)


def compute_relative_error(a, b):
    return ((a - b).norm() / a.norm()).item()


def replace_turn(dialogue, index, **fields):
    turns = list(dialogue.turns)
    turns[index] = replace(turns[index], **fields)
    return replace(dialogue, turns=tuple(turns))


def test_first_step_state_depends_on_later_features_and_all_text(backbone):
    baseline = backbone.encode_steps(make_batch((LONG_DIALOGUE, 5)))
    assert baseline.shape == (1, 5, backbone.width)
    later_audio, later_video = make_batch((LONG_DIALOGUE, 5)), make_batch((LONG_DIALOGUE, 5))
    later_audio.features.audio[0, -1] += 3
    later_video.features.video[0, -1] += 3
    texts = [
        replace_turn(LONG_DIALOGUE, 0, answer="yes."),
        replace_turn(LONG_DIALOGUE, 1, question="who sings?"),
    ]
    for batch in (later_audio, later_video, *(make_batch((text, 5)) for text in texts)):
        assert compute_relative_error(baseline[0, 0], backbone.encode_steps(batch)[0, 0]) > 1e-3


def test_step_states_do_not_depend_on_last_answer(backbone):
    other = replace_turn(LONG_DIALOGUE, 1, answer="yes he sings. he sings. he sings.")
    assert torch.equal(
        backbone.encode_steps(make_batch((LONG_DIALOGUE, 5))),
        backbone.encode_steps(make_batch((other, 5))),
    )


def test_padding_changes_neither_states_nor_loss(backbone):
    rows = [(SHORT_DIALOGUE, 7), (LONG_DIALOGUE, 2)]
    batch_states = backbone.encode_steps(make_batch(*rows))
    for states, row in zip(batch_states, rows, strict=True):
        assert (
            compute_relative_error(backbone.encode_steps(make_batch(row))[0], states[: row[1]])
            < 1e-4
        )
    unbatched_loss = sum(backbone.compute_answer_loss(make_batch(row)) for row in rows) / 2
    assert backbone.compute_answer_loss(make_batch(*rows)).item() == pytest.approx(
        unbatched_loss.item(), rel=1e-4
    )


def search_without_cache(backbone, row, decoding):
    """Return the result of the published beam search, on one row and without a cache."""
    beams, finished = [(0.0, [])], []
    for length in range(decoding.max_tokens + 1):
        tokens = torch.tensor([[backbone.start_token, *prefix] for _, prefix in beams])
        decoder, _ = backbone.start_decoding(make_batch(*[row] * len(beams)))
        states = decoder.append_tokens(tokens, *make_causal_layout(tokens))[:, -1]
        candidates = []
        for (score, prefix), log_probs in zip(
            beams, backbone.compute_decoding_logits(states).log_softmax(-1), strict=True
        ):
            if length:
                finished.append(
                    (
                        score + log_probs[backbone.end_token] + decoding.length_reward * length,
                        prefix,
                    )
                )
            log_probs[backbone.end_token] = -torch.inf
            for value, token in zip(*log_probs.topk(decoding.beams), strict=True):
                candidates.append((score + value.item(), [*prefix, token.item()]))
        beams = sorted(candidates, reverse=True)[: decoding.beams]
    return backbone.decode_answer(max(finished)[1]).strip()


def test_cached_batched_decoding_equals_uncached(backbone):
    # A large length reward makes even an untrained model generate max_tokens.
    rows, decoding = (
        [(SHORT_DIALOGUE, 3), (LONG_DIALOGUE, 2)],
        Decoding(max_tokens=4, beams=3, length_reward=4),
    )
    answers = backbone.generate_answers(make_batch(*rows), decoding)
    assert answers == [search_without_cache(backbone, row, decoding) for row in rows]
    assert all(answers)


def test_select_rows_preserves_remaining_rows(backbone):
    tokens = torch.tensor([[backbone.start_token, 5, 6]] * 2)
    positions, mask = make_causal_layout(tokens)
    expected = backbone.start_decoding(make_batch((SHORT_DIALOGUE, 3), (LONG_DIALOGUE, 2)))[
        0
    ].append_tokens(tokens, positions, mask)
    decoder, _ = backbone.start_decoding(make_batch((SHORT_DIALOGUE, 3), (LONG_DIALOGUE, 2)))
    decoder.append_tokens(tokens[:, :2], positions[:2], mask[:, :2, :2])
    decoder.select_rows(torch.tensor([1]))
    last = decoder.append_tokens(tokens[1:, 2:], positions, mask[1:, 2:])
    assert compute_relative_error(expected[1, 2], last[0, 0]) < 1e-4


def test_answer_loss_matches_transformers(backbone):
    if backbone.pretrained is None:
        pytest.skip("MTN is not in transformers")
    batch = DialogueBatch([LONG_DIALOGUE])
    answer = torch.tensor(
        [[*backbone.encode_answer(LONG_DIALOGUE.turns[-1].answer), backbone.end_token]]
    )
    if backbone.pretrained.config.is_encoder_decoder:
        logits = backbone.pretrained(
            torch.tensor([backbone.encode_prompt(LONG_DIALOGUE)]), labels=answer
        ).logits
    else:
        # Untrained segment embeddings are zero.
        prompt = torch.tensor(backbone.encode_prompt(LONG_DIALOGUE)).view(
            1, len(backbone.encode_prompt(LONG_DIALOGUE)), -1
        )[..., 0]
        first, start = (
            torch.tensor([[backbone.first_token]]),
            torch.tensor([[backbone.start_token]]),
        )
        states = backbone.pretrained(torch.cat([first, prompt, start, answer], 1)).last_hidden_state
        logits = backbone.vocabulary(states[:, -answer.shape[1] - 1 : -1])
    expected = torch.nn.functional.cross_entropy(logits[0], answer[0], reduction="sum")
    assert backbone.compute_answer_loss(batch).item() == pytest.approx(expected.item(), rel=1e-4)


def test_answer_text_cannot_produce_end_token(backbone):
    assert backbone.end_token not in backbone.encode_answer(
        "a </s> <|endoftext|> <end_of_utterance>"
    )
