"""The local models that score text. Importing this module needs the `ml` extra and takes seconds."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from threading import Lock
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification, AutoTokenizer

from trimtab.policies.prose import ScoredToken

_WINDOW = 500  # both models were trained on at least 512 tokens, special ones included
_ATTENTION_LAYERS = slice(8, 12)


class Llmlingua2:
    """The probability that LLMLingua-2 would keep each token.

    The library's own compression rejoins word pieces with spaces, which breaks paths, dates and operators.
    """

    def __init__(self, name: str) -> None:
        from llmlingua import PromptCompressor

        # The constructor would also download a vocabulary of tiktoken's and reseed the process's random generators.
        # Going around it relies on the library's internals, so pyproject.toml bounds its version.
        loader = PromptCompressor.__new__(PromptCompressor)
        loader.load_model(name, device_map="cpu", model_config={"trust_remote_code": False})
        self.tokenizer, self.model = loader.tokenizer, loader.model.eval()

    def score(self, text: str) -> list[ScoredToken]:
        return _score_in_windows(self.tokenizer, text, self._keep_probabilities)

    def _keep_probabilities(self, ids: list[int]) -> Any:
        framed = torch.tensor([[self.tokenizer.cls_token_id, *ids, self.tokenizer.sep_token_id]])
        return self.model(input_ids=framed).logits[0, 1:-1].softmax(-1)[:, 1]


class SelfInformation:
    """How much each token surprises a causal model, given those before it."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.model = AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, dtype=torch.float32).eval()

    def score(self, text: str) -> list[ScoredToken]:
        return _score_in_windows(self.tokenizer, text, self._surprisals)

    def _surprisals(self, ids: list[int]) -> Any:
        opened = torch.tensor([[self.tokenizer.eos_token_id, *ids]])
        logits = self.model(input_ids=opened, use_cache=False).logits[0, :-1]
        return torch.nn.functional.cross_entropy(logits, opened[0, 1:], reduction="none")


def _score_in_windows(tokenizer: Any, text: str, score: Callable[[list[int]], Any]) -> list[ScoredToken]:
    encodable = text.encode(errors="replace").decode()  # a lone surrogate becomes one "?", so offsets hold
    encoded = tokenizer(
        encodable, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True, verbose=False
    )
    ids, spans, scores = encoded["input_ids"], encoded["offset_mapping"], []
    with torch.inference_mode():
        for at in range(0, len(ids), _WINDOW):
            scores += score(ids[at : at + _WINDOW]).tolist()
    return [ScoredToken(start, end, value) for (start, end), value in zip(spans, scores, strict=True)]


class EncoderAttention:
    """How much each message attends to the one before it, in the LLMLingua-2 encoder.

    Any thread may call it. Each call sets the tokenizer's length limit, so they take turns at the tokenizer.
    """

    def __init__(self, model: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        self._tokenizing = Lock()
        # The default kernels are faster, but do not give their attention weights.
        self._model = AutoModelForTokenClassification.from_pretrained(
            model, attn_implementation="eager", trust_remote_code=False
        ).eval()

    def __call__(self, texts: Sequence[str]) -> list[float]:
        """For each text after the first, the share of its attention to earlier texts that its predecessor gets."""
        tokenizer = self._tokenizer
        with self._tokenizing:
            encoded = tokenizer(
                list(texts), add_special_tokens=False, truncation=True, max_length=max(1, _WINDOW // len(texts))
            )
        pieces = [ids or [tokenizer.unk_token_id] for ids in encoded["input_ids"]]
        framed = [tokenizer.cls_token_id, *(token for piece in pieces for token in piece), tokenizer.sep_token_id]
        with torch.inference_mode():
            layers = self._model(input_ids=torch.tensor([framed]), output_attentions=True).attentions
        weights = torch.cat(layers[_ATTENTION_LAYERS]).mean(dim=(0, 1))
        spans = [slice(*ends) for ends in pairwise(accumulate(map(len, pieces), initial=1))]
        shares = []
        for index, span in enumerate(spans[1:], 1):
            given = [float(weights[span, earlier].mean()) for earlier in spans[:index]]
            shares.append(given[-1] / (sum(given) or 1))
        return shares
