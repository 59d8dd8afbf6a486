"""Text embeddings, from sentence-transformers or from an OpenAI-compatible endpoint."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import httpx2
import msgspec

from trimtab.adapters.models import endpoint, importing

QUERY_SECONDS = 3
BATCH_SECONDS = 60
BATCH_TOKENS = 1_024
# One more pass through a small model costs about as much as this many tokens.
MOST_PADDING = 48


class Embedder(Protocol):
    """Thread-safe. Vectors have length 1."""

    def embed(self, texts: Sequence[str]) -> list[list[float]]: ...

    def embed_query(self, text: str) -> list[float]: ...

    def close(self) -> None: ...


class LocalEmbedder:
    """Threads share the model without a lock: once it is built, they only read it."""

    def __init__(self, model: str) -> None:
        with importing():
            import torch
            from sentence_transformers import SentenceTransformer
            from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        # The other cores belong to the requests.
        torch.set_num_threads(1)
        try:
            self._model = SentenceTransformer(model, local_files_only=True)
        except (OSError, ValueError):
            self._model = SentenceTransformer(model)
        self._device = self._model.eval().device
        # The first call configures the tokenizer, which two threads must not do at once.
        self.embed_query("ready")

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        distinct = list(dict.fromkeys(texts))
        mask = self._model.preprocess(distinct).get("attention_mask")
        vectors: dict[str, list[float]] = {}
        for batch in [distinct] if mask is None else batches(dict(zip(distinct, mask.sum(1).tolist(), strict=True))):
            embedded = self._model.encode_document(batch, batch_size=len(batch), show_progress_bar=False)
            vectors.update(zip(batch, embedded.tolist(), strict=True))
        return [_unit(vectors[text]) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        import torch
        from sentence_transformers.util import batch_to_device

        # For one short text, what `encode_query` does around this takes half as long as the model itself.
        features = self._model.preprocess([text], prompt=self._model.prompts.get("query"), task="query")
        with torch.inference_mode():
            output = self._model(batch_to_device(features, self._device), task="query")
        return _unit(output["sentence_embedding"][0].tolist())

    def close(self) -> None:
        """It holds nothing but memory."""


def batches(tokens: Mapping[str, int]) -> list[list[str]]:
    """A batch is padded to its longest text, and padding costs as much as text. So it takes texts of like lengths."""
    found: list[list[str]] = []
    padding = 0
    for text in sorted(tokens, key=tokens.__getitem__, reverse=True):
        longest = tokens[found[-1][0]] if found else 0
        padding += longest - tokens[text]
        if found and padding <= MOST_PADDING and longest * (len(found[-1]) + 1) <= BATCH_TOKENS:
            found[-1].append(text)
        else:
            found.append([text])
            padding = 0
    return found


class _Entry(msgspec.Struct):
    embedding: list[float]
    index: int | None = None  # Gemini leaves a zero out, and some servers number nothing


class _Embeddings(msgspec.Struct):
    data: list[_Entry]


class RemoteEmbedder:
    def __init__(self, base_url: str, model: str, key: str | None) -> None:
        self._client = httpx2.Client(headers={"authorization": f"Bearer {key}"} if key else {})
        self._url = endpoint(base_url, "embeddings")
        self._model = model

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return self._request(texts, BATCH_SECONDS)

    def embed_query(self, text: str) -> list[float]:
        return self._request([text], QUERY_SECONDS)[0]

    def close(self) -> None:
        self._client.close()

    def _request(self, texts: Sequence[str], timeout: float) -> list[list[float]]:
        response = self._client.post(self._url, json={"model": self._model, "input": list(texts)}, timeout=timeout)
        if not response.is_success:
            raise ValueError(f"the embedding endpoint answered HTTP {response.status_code}")
        return [_unit(vector) for vector in _vectors_in(response.content, len(texts))]


def _vectors_in(body: bytes, count: int) -> list[list[float]]:
    """In the order of the texts. Where no entry has a number, that is the order in which they came."""
    try:
        entries = msgspec.json.decode(body, type=_Embeddings).data
    except msgspec.DecodeError as error:
        raise ValueError(f"the embedding endpoint's answer is no list of vectors: {error}") from error
    numbers = {entry.index or 0 for entry in entries}
    if len(entries) != count or (len(numbers) != count and numbers != {0}):
        raise ValueError(f"the embedding endpoint did not give one vector for each of {count} texts")
    return [entry.embedding for entry in sorted(entries, key=lambda entry: entry.index or 0)]


def _unit(vector: Sequence[float]) -> list[float]:
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ValueError("the embedding model gave an empty or invalid vector")
    return [value / length for value in vector]
