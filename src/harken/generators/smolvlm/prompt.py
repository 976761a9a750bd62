"""SmolVLM2's chat format, assembled from token ids so that text cannot inject special tokens."""

from datetime import timedelta
from pathlib import Path

from harken.generators.dialogue import PromptDialogue
from harken.generators.tokenizer import TextTokenizer

TOKENS_PER_FRAME = 64  # SmolVLM2's image_seq_len.
NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


class PromptEncoder:
    """Encodes dialogues with the tokenizer in a model's `directory`."""

    def __init__(self, directory: Path) -> None:
        text_tokenizer = TextTokenizer(directory)
        self.tokenizer, self.encode_text = text_tokenizer.tokenizer, text_tokenizer.encode
        special_tokens = text_tokenizer.special_tokens
        self.start_token = special_tokens["<|im_start|>"]
        self.end_token = special_tokens["<end_of_utterance>"]
        self.image_token = special_tokens["<image>"]
        delimiter = special_tokens["<fake_token_around_image>"]
        image_tokens = [self.image_token] * TOKENS_PER_FRAME
        self.frame_tokens = [delimiter, special_tokens["<global-img>"], *image_tokens, delimiter]

    def encode_prefix(self, dialogue: PromptDialogue) -> list[int]:
        """Return the tokens before the first question, as the model's own processor has them."""
        tokens = [self.start_token]
        if not dialogue.frame_times:
            return tokens
        frame_count = NUMBER_WORDS[len(dialogue.frame_times) - 1]
        header = (
            f"User: You are provided the following series of {frame_count}"
            f" frames from a {timedelta(seconds=int(dialogue.duration))} [H:MM:SS] video.\n"
        )
        for time in map(int, dialogue.frame_times):
            tokens += self.encode_text(f"{header}\nFrame from {time // 60:02}:{time % 60:02}:")
            tokens += self.frame_tokens
            header = ""
        return tokens

    def encode_turns(self, dialogue: PromptDialogue) -> tuple[list[int], list[bool]]:
        """Return the tokens after the prefix, and a mask of those that belong to answers.

        An empty last answer gets no end token, so that the model continues it.
        """
        tokens: list[int] = []
        answer_mask: list[bool] = []
        separator, previous_lines = "\n\n" if dialogue.frame_times else "User: ", set()
        for turn in dialogue.turns:
            # An earlier turn's context still applies, so repeating it would waste tokens.
            lines = [
                line
                for line in turn.prompt_context
                if line not in previous_lines or line.startswith("Asked")
            ]
            previous_lines.update(lines)
            message = "\n".join(" ".join(line.split()) for line in [*lines, turn.question])
            question = [*self.encode_text(separator + message), self.end_token]
            question += self.encode_text("\nAssistant:")
            is_pending = turn is dialogue.turns[-1] and not turn.answer
            answer = [] if is_pending else [*self.encode_text(f" {turn.answer}"), self.end_token]
            tokens += question + answer
            answer_mask += [False] * len(question) + [True] * len(answer)
            separator = "\nUser: "
        return tokens, answer_mask
