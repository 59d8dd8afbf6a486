"""These tests run the real models, which are downloaded on first use."""

import os
import subprocess
import sys

import pytest

from tests.support.article import PARAGRAPHS, PROTECTED, article
from trimtab.adapters.models import ml_installed
from trimtab.adapters.models.prose import load_prose_compressor
from trimtab.policies.prose import ProseOptions

needs_ml = pytest.mark.skipif(not ml_installed(), reason="needs the `ml` extra")


@pytest.fixture(scope="module")
def llmlingua2():
    return load_prose_compressor(ProseOptions())


@needs_ml
def test_prose_of_a_hundred_tokens_is_left(llmlingua2):
    assert llmlingua2(PARAGRAPHS[0]) is None


@needs_ml
@pytest.mark.parametrize("paragraphs", [6, 72], ids=["600 tokens", "6000 tokens"])
def test_one_rate_holds_at_any_length_and_to_the_end(llmlingua2, paragraphs):
    text = article(paragraphs)
    shorter = llmlingua2(text)
    assert 0.6 < len(shorter) / len(text) < 0.8
    assert [part for part in PROTECTED if part not in shorter] == []
    last = shorter.split("\n\n")[paragraphs - 1]
    assert last.count(" the ") < PARAGRAPHS[2].count(" the ") / 2
    assert "merchants" in last


@needs_ml
def test_odd_characters_pass_and_the_outcome_repeats(llmlingua2):
    odd = "<|endoftext|> [SEP] \ud83d ✅"
    text = article(6).replace("calm", odd)
    shorter = llmlingua2(text)
    assert all(part in shorter for part in odd.split())
    assert shorter == llmlingua2(text)


@needs_ml
def test_self_information_drops_what_was_already_said():
    text = article(6)
    shorter = load_prose_compressor(ProseOptions(method="self_information"))(text)
    assert [part for part in PROTECTED if part not in shorter] == []
    assert shorter.count("The ledgers describe cargoes of timber, salt and wool that were carried") == 1
    assert shorter.startswith(PARAGRAPHS[0])


def test_a_model_that_cannot_be_loaded_is_reported_once(tmp_path, caplog):
    compress = load_prose_compressor(ProseOptions(llmlingua2_model=str(tmp_path)))
    assert compress(article(6)) is None
    assert compress(article(7)) is None
    assert caplog.text.count("Prose compression is off") == 1


@needs_ml
def test_the_model_hub_is_not_told_of_the_agent(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    program = (
        "from trimtab.adapters.models import importing\n"
        "with importing(): from huggingface_hub.utils import build_hf_headers\n"
        "print(build_hf_headers(token=False)['user-agent'])"
    )
    told = subprocess.check_output([sys.executable, "-c", program], text=True, env=os.environ | {"CLAUDECODE": "1"})
    assert "hf_hub/" in told
    assert "agent/" not in told
    assert "torch/" not in told


def test_making_a_compressor_imports_no_model_library():
    program = (
        "import sys; from trimtab.adapters.models.prose import *; load_prose_compressor(ProseOptions());"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


LOADS_BOTH = """
import sys, threading, time
from trimtab.adapters.models.embedding import LocalEmbedder
from trimtab.adapters.models.prose import load_prose_compressor
from trimtab.policies.memory.options import MemoryOptions
from trimtab.policies.prose import ProseOptions

embedder = threading.Thread(target=LocalEmbedder, args=[MemoryOptions().embedding_model])
embedder.start()
while "transformers" not in sys.modules:
    time.sleep(0.001)
assert load_prose_compressor(ProseOptions())(sys.stdin.read())
embedder.join()
"""


@needs_ml
def test_the_model_loads_while_the_embedder_is_importing_the_same_library():
    subprocess.run([sys.executable, "-c", LOADS_BOTH], input=article(6), text=True, check=True, timeout=300)
