"""A base model's tokenizer, restricted so that no text encodes to a special token."""

from itertools import pairwise
from pathlib import Path

from tokenizers import Tokenizer


class TextTokenizer:
    """The tokenizer in a model's `directory`."""

    def __init__(self, directory: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # That is, split them like any other text.
        added_tokens = self.tokenizer.get_added_tokens_decoder().items()
        self.special_tokens = {token.content: id_ for id_, token in added_tokens if token.special}
        self.special_token_ids = set(self.special_tokens.values())

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, none of which is special."""
        # T5's special tokens are also ordinary pieces of its vocabulary.
        tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        return [token for token in tokens if token not in self.special_token_ids]

    def split_text(self, text: str) -> list[str]:
        """Return one piece of `text` for each token. A character belongs to its last token."""
        offsets = self.tokenizer.encode(text, add_special_tokens=False).offsets
        cuts = [min(end, next_start) for (_, end), (next_start, _) in pairwise(offsets)]
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])] if text else []

    def decode(self, tokens: list[int]) -> str:
        """Return the text of `tokens`, without special tokens."""
        return self.tokenizer.decode(tokens)
