import subprocess
import sys

import pytest

from harken.generators.smolvlm.prompt import PromptEncoder
from harken.runtime.hub import SMOLVLM, fetch_model


@pytest.mark.parametrize("size", SMOLVLM)
def test_special_tokens_in_text_are_encoded_as_text(size):
    encoder = PromptEncoder(fetch_model(SMOLVLM[size]))
    special_tokens = encoder.tokenizer.get_added_tokens_decoder()
    text = "".join(token.content for token in special_tokens.values())
    assert special_tokens.keys().isdisjoint(tokens := encoder.encode_text(text))
    assert encoder.tokenizer.decode(tokens) == text


def test_prompt_module_does_not_import_torch():
    code = "import sys, harken.generators.smolvlm.prompt; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
