"""How much each message attends to the one before it, in the LLMLingua-2 encoder. Needs the `ml` extra."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

LAYERS = slice(8, 12)
WINDOW = 500


class EncoderAttention:
    def __init__(self, model: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        # The default kernels are faster, but do not give their attention weights.
        self._model = AutoModelForTokenClassification.from_pretrained(
            model, attn_implementation="eager", trust_remote_code=False
        ).eval()

    def __call__(self, texts: Sequence[str]) -> list[float]:
        """For each text after the first, the share of its attention to earlier texts that its predecessor gets."""
        tokenizer = self._tokenizer
        encoded = tokenizer(
            list(texts), add_special_tokens=False, truncation=True, max_length=max(1, WINDOW // len(texts))
        )
        pieces = [ids or [tokenizer.unk_token_id] for ids in encoded["input_ids"]]
        framed = [tokenizer.cls_token_id, *(token for piece in pieces for token in piece), tokenizer.sep_token_id]
        with torch.inference_mode():
            layers = self._model(input_ids=torch.tensor([framed]), output_attentions=True).attentions
        weights = torch.cat(layers[LAYERS]).mean(dim=(0, 1))
        spans = [slice(*ends) for ends in pairwise(accumulate(map(len, pieces), initial=1))]
        shares = []
        for index, span in enumerate(spans[1:], 1):
            given = [float(weights[span, earlier].mean()) for earlier in spans[:index]]
            shares.append(given[-1] / (sum(given) or 1))
        return shares
