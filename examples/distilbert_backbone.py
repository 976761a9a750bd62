"""DistilBERT as a HEAR backbone. It answers by filling in [MASK] tokens beside the question.

Train it from the repository's root:
    harken train hear-t5-cpu --set model.backbone=examples.distilbert_backbone:DistilBertBackbone \
        --set model.base=distilbert/distilbert-base-uncased --set data.train=FILE \
        --set data.features=DIRECTORY --out RUN
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import DistilBertForMaskedLM, DistilBertTokenizer

from harken import hear

ANSWER_TOKENS = 6  # The longest answer, with its [SEP]. AVSD's need about 20.
MAX_PROMPT_TOKENS = 200  # With at most 256 feature steps, this fits DistilBERT's 512 positions.


class DistilBertBackbone(hear.Backbone):
    """The first `model.blocks` layers of DistilBERT, which read [masks, features, text]."""

    lora_pattern = r".*\.((q|k|v|out)_lin|lin[12])|vocab_transform"

    def __init__(self, settings: hear.BackboneSettings, feature_width: int) -> None:
        super().__init__()
        self.tokenizer = DistilBertTokenizer.from_pretrained(settings.base, truncation_side="left")
        self.pretrained = DistilBertForMaskedLM.from_pretrained(
            settings.base, use_safetensors=True, dropout=settings.dropout
        )
        del self.pretrained.distilbert.transformer.layer[settings.blocks :]
        self.width = self.pretrained.config.dim
        embedding_std = self.pretrained.get_input_embeddings().weight.std().item()
        self.fusion = hear.FeatureFusion(feature_width, self.width, embedding_std)

    def _encode_batch(self, batch: hear.DialogueBatch, mask_count: int) -> Tensor:
        """Return the states [B, T, D] of `mask_count` masks, the feature steps and the text."""
        texts = []
        for dialogue in batch.dialogues:
            history = [f"{turn.question} {turn.answer}" for turn in dialogue.turns[:-1]]
            texts.append(" ".join([dialogue.caption, *history, dialogue.turns[-1].question]))
        text = self._tokenize(texts, max_length=MAX_PROMPT_TOKENS, add_special_tokens=False)
        masks = text.input_ids.new_full((len(texts), mask_count), self.tokenizer.mask_token_id)
        embed_tokens = self.pretrained.get_input_embeddings()
        inputs, is_valid = hear.concatenate_padded(
            (embed_tokens(masks), torch.ones_like(masks, dtype=torch.bool)),
            (self.fusion(batch.features), batch.features.valid),
            (embed_tokens(text.input_ids), text.attention_mask.bool()),
        )
        return self.pretrained.distilbert(inputs_embeds=inputs, attention_mask=is_valid)[0]

    def _tokenize(self, texts: list[str], **options):
        options |= {"padding": True, "truncation": True, "return_tensors": "pt"}
        return self.tokenizer(texts, **options).to(self.device)

    def _compute_logits(self, states: Tensor) -> Tensor:
        model = self.pretrained
        states = model.vocab_layer_norm(model.activation(model.vocab_transform(states)))
        return model.vocab_projector(states).float()

    def encode_steps(self, batch: hear.DialogueBatch) -> Tensor:
        """Return the states [B, L, D] from which masked audio is reconstructed."""
        return self._encode_batch(batch, 1)[:, 1 : 1 + batch.features.valid.shape[1]]

    def compute_answer_loss(self, batch: hear.DialogueBatch) -> Tensor:
        """Return the cross-entropy of each answer's tokens and its [SEP], averaged over answers."""
        answers = [dialogue.turns[-1].answer for dialogue in batch.dialogues]
        targets = self._tokenize(answers).input_ids[:, 1 : 1 + ANSWER_TOKENS]
        is_target = targets != self.tokenizer.pad_token_id
        states = self._encode_batch(batch, ANSWER_TOKENS)[:, : targets.shape[1]]
        logits = self._compute_logits(states[is_target])
        return cross_entropy(logits, targets[is_target], reduction="sum") / len(answers)

    def generate_answers(self, batch: hear.DialogueBatch, decoding: hear.Decoding) -> list[str]:
        """Return the most probable token at each mask, up to the first [SEP]. It has no search."""
        states = self._encode_batch(batch, ANSWER_TOKENS)[:, :ANSWER_TOKENS]
        texts = self.tokenizer.batch_decode(self._compute_logits(states).argmax(-1))
        return [text.partition(self.tokenizer.sep_token)[0].strip() for text in texts]
