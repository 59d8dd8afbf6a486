import json
import random
import re
import textwrap

import pytest

from tests.support.article import PARAGRAPHS, PROTECTED, article
from trimtab.policies.prose import ProseOptions, ScoredToken, compress_prose, drop_sentences, drop_words, is_long_prose


class Scorer:
    def __init__(self, worth):
        self.worth = worth

    def score(self, text):
        return [ScoredToken(*word.span(), self.worth(word[0])) for word in re.finditer(r"\S+", text)]


@pytest.mark.parametrize("drop", [drop_words, drop_sentences])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("seed", range(3))
def test_protected_text_survives_any_ranking(drop, ending, seed):
    chance, text = random.Random(seed), article(6).replace("\n", ending)
    shorter = drop(text, Scorer(lambda word: chance.random()), 0.01)
    assert len(shorter) < 0.7 * len(text)
    assert [part for part in PROTECTED if part.replace("\n", ending) not in shorter] == []
    words = iter(text.split())
    assert all(word in words for word in shorter.split())


def test_words_between_protected_ones_are_dropped():
    shorter = drop_words(article(0), Scorer(len), 0)
    assert "auth_utils.py parseLedger when `i.qty != 0` holds order." in shorter


def test_the_lowest_scores_go_first():
    text = "# Title\n\nThe boats of the town carried salted herring to the markets of the south."
    assert drop_words(text, Scorer(len), 0.68) == "# Title\n\nThe boats town carried salted herring markets south."


def test_the_least_informative_sentence_goes():
    text = "It is as it is. Extraordinary cargoes reached the harbour."
    assert drop_sentences(text, Scorer(len), 0.7) == "Extraordinary cargoes reached the harbour."


def test_a_negation_protects_its_sentence_across_lines():
    text = "The keeper of the light was not\nin the habit of eating the peanuts of the town."
    assert drop_words(text, Scorer(len), 0.01) == text


def test_long_prose_is_recognised_wrapped_or_not():
    assert is_long_prose(article(6), ProseOptions())
    assert is_long_prose("\n\n".join(textwrap.fill(part) for part in PARAGRAPHS * 3), ProseOptions())


@pytest.mark.parametrize(
    "text",
    [
        PARAGRAPHS[0],
        article(400),
        json.dumps(PARAGRAPHS * 3),
        json.dumps(PARAGRAPHS * 3, indent=1),
        "```\n" + "\n".join(PARAGRAPHS * 3) + "\n```",
        "# the sum of the parts is kept for the caller\ntotal = add(the, parts)\n" * 90,
        "Run the tests before you commit. Keep the changes small and to the point.\n" * 60,
        "Die Datenbank darf nie gelöscht werden, sagte der Leiter von the Harbour am Morgen.\n" * 60,
    ],
    ids=["short", "huge", "json", "indented json", "fenced", "code", "instructions", "german"],
)
def test_everything_else_is_left(text):
    assert not is_long_prose(text, ProseOptions())
    assert compress_prose(text, Scorer(len), ProseOptions()) is None


def test_a_small_gain_is_not_worth_a_marker():
    assert compress_prose(article(6), Scorer(len), ProseOptions(rate=0.98)) is None
