import pytest
import torch
from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2ForSequenceClassification

import harken
from harken.analysis.sound.detection import detect_sounds
from harken.analysis.sound.labels import include_ancestors
from harken.errors import ModelError
from harken.runtime.hub import TRANSCRIBER


def find_first_event(label, events):
    return next(event for event in events if label in include_ancestors(event.label))


def test_example_has_speech_and_then_an_alarm(assistant, example):
    hearing = assistant.listen(example)
    assert find_first_event("speech", hearing.sounds).start == pytest.approx(1, abs=0.5)
    assert find_first_event("alarm", hearing.sounds).start == pytest.approx(6, abs=0.5)
    (segment,) = hearing.speech
    assert "keys on the kitchen table" in segment.text
    assert (segment.start, segment.end) == pytest.approx((1, 3), abs=0.7)
    assert hearing.language == "en"
    assert hearing.scores["bark"] < 0.1


def test_labels_are_independent_of_gain(assistant, example_sound):
    classifier = assistant.models.analysers.sound_classifier.model
    loud, quiet = (detect_sounds([example_sound * gain], classifier) for gain in (1, 0.01))
    assert list(quiet.events_by_label) == list(loud.events_by_label) != []


def test_hub_classifier_replaces_the_shipped_one(tmp_path, example):
    config = Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        id2label={0: "Tin_Whistle", 1: "Kazoo"},
    )
    model = Wav2Vec2ForSequenceClassification(config)
    model.classifier.bias.data = torch.tensor([5.0, -5.0])
    model.save_pretrained(tmp_path)
    Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained(tmp_path)
    assistant = harken.Harken(model="256m", ear=tmp_path)
    hearing = assistant.listen(example)
    assert [sound.label for sound in hearing.sounds] == ["tin whistle"]
    assert "keys" in hearing.speech[0].text
    assert assistant.ask(example, "Can you hear a tin whistle?").answer.startswith("Yes")
    assert assistant.ask(example, "Can you hear a kazoo?").answer.startswith("No")


def test_model_without_a_classification_head_is_rejected(example):
    with pytest.raises(ModelError, match="no trained classifier"):
        harken.Harken(ear=TRANSCRIBER).listen(example)
