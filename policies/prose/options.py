"""The settings of prose compression."""

from typing import Literal

from pydantic import Field

from trimtab.policies.options import Options


class ProseOptions(Options):
    enabled: bool = False
    method: Literal["llmlingua2", "self_information"] = "llmlingua2"
    rate: float = Field(default=0.6, gt=0, le=1, description="The share to keep of what is not protected.")
    min_chars: int = Field(default=2_400, ge=1, description="Texts with less prose than this are left alone.")
    max_chars: int = Field(default=60_000, ge=1, description="Longer texts are left alone: the models are slow.")
    llmlingua2_model: str = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
    self_information_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
