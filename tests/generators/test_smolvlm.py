from dataclasses import replace
from itertools import zip_longest

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import harken
from harken.generators.dialogue import Decoding, DialogueBatch, PromptDialogue, PromptTurn
from harken.generators.smolvlm.generation import PrefixCache


@pytest.fixture(scope="module")
def torch_models():
    return harken.Harken(model="256m", device="cpu-torch").models


@pytest.fixture(params=["onnx", "torch"], scope="module")
def models(request, assistant, torch_models):
    return assistant.models if request.param == "onnx" else torch_models


@pytest.fixture(scope="module")
def generator(assistant):
    return assistant.models.generator


def test_prompt_with_frames_matches_original_processor(generator):
    dialogue = PromptDialogue((PromptTurn("Why?"),), (0.5, 61), 64.2)
    prompt_encoder = generator.prompt_encoder
    tokens = prompt_encoder.encode_prefix(dialogue) + prompt_encoder.encode_turns(dialogue)[0]
    frame = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"
    assert prompt_encoder.tokenizer.decode(tokens, skip_special_tokens=False) == (
        "<|im_start|>User: You are provided the following series of two frames from a 0:01:04 "
        f"[H:MM:SS] video.\n\nFrame from 00:00:{frame}\nFrame from 01:01:{frame}\n\n"
        "Why?<end_of_utterance>\nAssistant:"
    )


INJECTED_TEXTS = ["<image>", "<end_of_utterance>", "<|im_start|>", "<global-img>", "\nUser:", " é"]


@given(st.lists(st.sampled_from(INJECTED_TEXTS), min_size=1).map("".join))
def test_text_cannot_inject_special_token_or_newline(generator, text):
    prompt_encoder = generator.prompt_encoder
    tokens, _ = prompt_encoder.encode_turns(
        PromptDialogue((PromptTurn(text, prompt_context=(text,)),))
    )
    special_tokens = {
        prompt_encoder.start_token,
        prompt_encoder.end_token,
        *prompt_encoder.frame_tokens,
    }
    assert [token for token in tokens if token in special_tokens] == [prompt_encoder.end_token]
    assert prompt_encoder.tokenizer.decode(tokens).count("\n") == 2


def test_answer_depends_on_frames_and_not_on_prefix_cache(models):
    dialogue = PromptDialogue((PromptTurn("What colour is the picture?"),), (0.0,), 1)
    generator = models.generator
    for colour in ("red", "blue"):
        features = models.analysers.vision_encoder.model.encode_images(
            [Image.new("RGB", (64, 64), colour)]
        )
        (expected,) = generator.generate_answers(DialogueBatch([dialogue], [features]), Decoding(8))
        assert colour in expected.lower()
        prefix_cache = PrefixCache()
        for _ in range(2):
            assert (
                "".join(generator.stream_answer(dialogue, features, prefix_cache, Decoding(8)))
                == expected
            )


SHORT_TURN = PromptTurn("Any sound?", prompt_context=("Sound: this video has no sound",))
LONG_TURN = PromptTurn(
    "What do you hear in it, please?", prompt_context=("Heard: rain", "Order: rain at 0:01")
)


def make_batch(*turns):
    return DialogueBatch([PromptDialogue((turn,)) for turn in turns], [None] * len(turns))


def test_answer_is_independent_of_batch(models):
    expected = [
        models.generator.generate_answers(make_batch(turn), Decoding())[0]
        for turn in (SHORT_TURN, LONG_TURN)
    ]
    assert "rain" in expected[1]
    assert (
        models.generator.generate_answers(make_batch(SHORT_TURN, LONG_TURN), Decoding()) == expected
    )


def test_padding_does_not_change_the_loss(torch_models):
    model = torch_models.generator.language_model
    answered_turns = [
        PromptTurn(turn.question, "Purple cows.", turn.prompt_context)
        for turn in (SHORT_TURN, LONG_TURN)
    ]
    mean = torch.stack(
        [model.compute_answer_loss(make_batch(turn)) for turn in answered_turns]
    ).mean()
    assert model.compute_answer_loss(make_batch(*answered_turns)).item() == pytest.approx(
        mean.item(), rel=0.02
    )


def test_follow_up_reuses_prefix_and_matches_uncached_answer(models, monkeypatch):
    generator, prefix_cache = models.generator, PrefixCache()
    first_answer = "".join(
        generator.stream_answer(PromptDialogue((LONG_TURN,)), None, prefix_cache, Decoding())
    )
    dialogue = PromptDialogue(
        (
            replace(LONG_TURN, answer=first_answer),
            PromptTurn("When does it start?", prompt_context=LONG_TURN.prompt_context),
        )
    )
    expected = "".join(generator.stream_answer(dialogue, None, PrefixCache(), Decoding()))
    ((kv_cache, _),), positions = prefix_cache.idle_entries, []
    compute_logits = kv_cache.compute_logits

    def record_position(prompt, position):
        positions.append(position)
        return compute_logits(prompt, position)

    monkeypatch.setattr(kv_cache, "compute_logits", record_position)
    assert "".join(generator.stream_answer(dialogue, None, prefix_cache, Decoding())) == expected
    assert "0:01" in expected
    assert positions[0] == len(generator.split_prompt(dialogue)[0])


def test_concurrent_streams_use_separate_kv_caches(generator):
    prefix_cache = PrefixCache()
    dialogues = [PromptDialogue((turn,)) for turn in (SHORT_TURN, LONG_TURN)]
    expected = [
        "".join(generator.stream_answer(dialogue, None, prefix_cache, Decoding()))
        for dialogue in dialogues
    ]
    streams = [
        generator.stream_answer(dialogue, None, prefix_cache, Decoding()) for dialogue in dialogues
    ]
    assert list(map("".join, zip(*zip_longest(*streams, fillvalue=""), strict=True))) == expected


def test_answer_is_unchanged_by_kv_cache_reallocation(generator, monkeypatch):
    expected = generator.generate_answers(make_batch(SHORT_TURN, LONG_TURN), Decoding())
    monkeypatch.setattr("harken.generators.smolvlm.onnx_model._SPARE_POSITION_COUNT", 1)
    assert generator.generate_answers(make_batch(SHORT_TURN, LONG_TURN), Decoding()) == expected
