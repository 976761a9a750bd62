"""The original FENSE's code, with MiniLM and a small random checkpoint in the authors' format."""

import os

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertModel

import harken
from harken.errors import ModelError
from harken.files import compute_sha256
from harken.metrics import fense_original, fense_original_network, suite
from harken.runtime.hub import PARAPHRASE_ENCODER, fetch_model
from harken.runtime.text_embedding import TextEmbedder

CAPTIONS = [
    "A dog barks.",
    "a man speaks and a",
    "rain",
    "wind blows " * 40,
    "a bell rings",
    "cars",
]
REFERENCES = [["a dog is barking", "A man talks!"], ["rain falls"]] * 3
OPTIONS = {"fense_encoder": PARAPHRASE_ENCODER, "per_item": True}


@pytest.fixture
def save_checkpoint(tmp_path, monkeypatch):
    """Store a checkpoint where aac-metrics does, and pin its checksum."""
    monkeypatch.setattr(fense_original, "get_download_directory", lambda: tmp_path)
    monkeypatch.setenv("FENSE_DATA", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))

    def save_checkpoint(checkpoint):
        path = tmp_path / "hub/fense_data/echecker_clotho_audiocaps_base.ckpt"
        path.parent.mkdir(parents=True)
        torch.save(checkpoint, path)
        remote = fense_original._DETECTOR._replace(sha256=compute_sha256(path))
        monkeypatch.setattr(fense_original, "_DETECTOR", remote)
        return path

    return save_checkpoint


@pytest.fixture
def expected_factors(save_checkpoint, monkeypatch):
    """Install a random detector that flags half of CAPTIONS, and return their penalty factors."""
    torch.manual_seed(0)
    config = BertConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.5
    )
    monkeypatch.setattr(fense_original_network, "_DETECTOR_CONFIG", config)
    model = torch.nn.ModuleDict({"encoder": BertModel(config), "clf": torch.nn.Linear(16, 6)})
    tokenizer = AutoTokenizer.from_pretrained(fetch_model(PARAPHRASE_ENCODER))
    texts = [caption.replace(".", "") for caption in CAPTIONS]
    inputs = tokenizer(
        texts, truncation=True, padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        states = model.eval()["encoder"](**inputs).last_hidden_state[:, 0]
        model["clf"].bias[5] += np.log(9) - model["clf"](states)[:, 5].quantile(0.5)
        probabilities = model["clf"](states)[:, 5].sigmoid().numpy()
    state = model.state_dict() | {"encoder.embeddings.position_ids": torch.arange(512)[None]}
    save_checkpoint({"model_type": "bert-base-uncased", "num_classes": 6, "state_dict": state})
    actual = fense_original.predict_error_probabilities(CAPTIONS)
    assert actual == pytest.approx(probabilities, abs=1e-5)
    return np.where(probabilities > 0.9, 0.1, 1)


def test_fense_is_the_mean_cosine_with_the_detectors_penalty(expected_factors):
    scores = harken.score(CAPTIONS, REFERENCES, metrics="fense_original", **OPTIONS)
    embeddings = TextEmbedder(PARAPHRASE_ENCODER)(
        ["a dog barks", "a dog is barking", "a man talks"]
    )
    expected = (embeddings[1:] @ embeddings[0]).mean()
    assert scores.items[0].sbert_sim == pytest.approx(expected, abs=1e-5)
    assert sorted(expected_factors) == [0.1] * 3 + [1] * 3
    assert [i.fense_original / i.sbert_sim for i in scores.items] == pytest.approx(expected_factors)
    assert list(scores) == ["fense_original", "sbert_sim"]
    assert "|sbert_sim:paraphrase-MiniLM-L6-v2-" in scores.signature


def test_spider_fl_uses_and_names_the_original_detector_on_disk(expected_factors, monkeypatch):
    monkeypatch.setattr(suite, "compute_spice", lambda items: np.ones(len(items)))
    scores = harken.score(CAPTIONS, REFERENCES, metrics="spider_fl", per_item=True)
    assert [item.spider_fl / item.spider for item in scores.items] == pytest.approx(
        expected_factors
    )
    assert scores.signature.endswith("|spider_fl:echecker_clotho_audiocaps_base")
    scores = harken.score(CAPTIONS, REFERENCES, metrics="spider_fl", detector="harken")
    assert "|spider_fl:harken-variant-" in scores.signature


def test_checkpoint_with_another_checksum_is_ignored(save_checkpoint):
    path = save_checkpoint({})
    assert fense_original.find_detector_file() == path
    torch.save({"num_classes": 6}, path)
    assert fense_original.find_detector_file() is None


def test_pickled_code_is_refused(save_checkpoint, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    save_checkpoint({"state_dict": DirectoryCreator()})
    with pytest.raises(ModelError, match="more than weights"):
        fense_original.predict_error_probabilities(["rain"])
    assert not (tmp_path / "created").exists()


def test_encoder_with_only_pickled_weights_is_refused(tmp_path):
    for path in fetch_model(PARAPHRASE_ENCODER).glob("*.json"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="not a Sentence-BERT model with safetensors weights"):
        harken.score(["rain"], [["rain"]], metrics="sbert_sim", fense_encoder=tmp_path)
