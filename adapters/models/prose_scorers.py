"""The models that rank the tokens of prose. Importing this module needs the `ml` extra and takes seconds."""

from collections.abc import Callable
from typing import Any

import torch
from llmlingua import PromptCompressor
from transformers import AutoModelForCausalLM, AutoTokenizer

from trimtab.policies.prose import ScoredToken

_WINDOW = 500  # both models were trained on at least 512 tokens, special ones included


class Llmlingua2:
    """The probability that LLMLingua-2 would keep each token.

    The library's own compression rejoins word pieces with spaces, which breaks paths, dates and operators.
    """

    def __init__(self, name: str) -> None:
        # The constructor would also download a vocabulary of tiktoken's and reseed the process's random generators.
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
