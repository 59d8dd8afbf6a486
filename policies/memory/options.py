"""The options of long-term memory."""

from typing import Literal

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt

from trimtab.policies.options import Options, VariableName

Retriever = Literal["hybrid", "embedding", "bm25"]


class MemoryOptions(Options):
    models: bool = True
    """Use local models where the `ml` extra is installed. Off, and with no `embedding_url`, memory uses keywords."""
    embedding_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    embedding_url: HttpUrl | None = None
    """Base URL of an OpenAI-compatible endpoint that serves `embedding_model`."""
    embedding_key_variable: VariableName | None = None
    qdrant_url: HttpUrl | None = Field(None, repr=False)
    qdrant_key_variable: VariableName | None = None

    retriever: Retriever = "hybrid"
    inject_tokens: int = Field(500, ge=0)
    """The most that is attached to one message. 0 turns reinjection off."""
    min_similarity: float = Field(0.5, ge=0, le=1)
    """The cosine from which a memory is relevant enough to attach."""

    extraction: Literal["flat", "event"] = "flat"
    """`event` also extracts relations and summarises each time window, for about twice the calls."""
    keep_rate: float = Field(0.7, gt=0, le=1)
    """The share of prose that pre-compression passes to the extractor."""
    extraction_tokens: PositiveInt = 1_024
    """Topic segments gather up to this size, then make one extraction call."""
    summary_seconds: PositiveFloat = 3_600
    notes: bool = True
    """Have the helper model annotate, link and evolve extracted facts."""
    idle_seconds: PositiveFloat = 300
    """After this long without a write, a space's buffers are flushed and its facts consolidated."""
