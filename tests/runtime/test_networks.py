import logging

import pytest
from safetensors.torch import load_file, save_file
from transformers import BertConfig, BertForMaskedLM, BertModel

from harken.errors import ModelError
from harken.runtime.networks import load_pretrained


@pytest.fixture
def model_directory(tmp_path):
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4, "vocab_size": 9}
    BertForMaskedLM(BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(tmp_path)
    return tmp_path


def test_unused_head_is_not_reported(model_directory, capfd, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.set_level(logging.WARNING, "transformers")
    capfd.readouterr()
    load_pretrained(BertModel, str(model_directory), add_pooling_layer=False)
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert logging.getLogger("transformers").level == logging.WARNING


def test_missing_weight_is_refused(model_directory):
    tensors = load_file(path := model_directory / "model.safetensors")
    del tensors["bert.embeddings.word_embeddings.weight"]
    save_file(tensors, path)
    with pytest.raises(ModelError, match="word_embeddings"):
        load_pretrained(BertModel, str(model_directory), add_pooling_layer=False)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_missing_or_truncated_file_error_names_directory(model_directory, name):
    for corrupt in (lambda path: path.write_bytes(path.read_bytes()[:-9]), lambda p: p.unlink()):
        corrupt(model_directory / name)
        with pytest.raises(ModelError, match=model_directory.name):
            load_pretrained(BertModel, str(model_directory))
