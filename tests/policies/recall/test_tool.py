import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.markers import RECALL_TOOL, ref_of
from trimtab.policies.recall.tool import PAGE_CHARACTERS, Archive


def ask(texts, **arguments):
    items = [Item(Kind.RESULT, text, f"call_{at}") for at, text in enumerate(texts)]
    omitted = Decision(edits={at: Edit(Cause.KEEP_LAST, omits=True) for at in range(len(items))})
    ref = {} if "query" in arguments else {"ref": ref_of(items, 0, 1)}
    return Archive(items, omitted).answer(RECALL_TOOL, json.dumps(ref | arguments))


@given(st.text(st.characters()))
def test_any_text_comes_back_exactly(text):
    assert ask([text]) == text


@given(st.lists(st.text(st.characters(exclude_characters="\n")), min_size=1), st.integers(0), st.integers(0))
def test_any_range_of_lines_comes_back_exactly(lines, one, other):
    first, last = sorted(number % len(lines) for number in (one, other))
    assert ask(["\n".join(lines)], start_line=first + 1, end_line=last + 1) == "\n".join(lines[first : last + 1])


def test_a_very_long_text_comes_in_pages_that_say_how_to_go_on():
    lines = [f"line {number:07}" for number in range(PAGE_CHARACTERS // 10)]
    page, _, more = ask(["\n".join(lines)]).rpartition("\n")
    rest = ask(["\n".join(lines)], start_line=int(more.rpartition("=")[2][:-1]))
    assert f"{page}\n{rest}" == "\n".join(lines)


def test_a_query_finds_the_passage_with_its_rarest_words():
    texts = ["the usual words\n" * 100] * 20 + ["the usual words\n" * 50 + "the Retry_Limit is 17\n" + "more\n" * 50]
    answer = ask(texts, query="the retry_limit")
    assert "the Retry_Limit is 17" in answer.split("\n--- ")[0] and "lines 43-59 of" in answer


def test_a_hit_in_one_enormous_line_comes_with_its_surroundings_only():
    answer = ask(["x" * 500_000 + " needle " + "y" * 500_000], query="needle")
    assert "xx needle yy" in answer and len(answer) < 3_000


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"ref": "0:0000"}, "No such ref"),
        ({"ref": None}, "Give `ref`"),
        ({"start_line": "x"}, "JSON object"),
        ({"start_line": 9}, "1 lines"),
    ],
)
def test_a_wrong_request_gets_advice(arguments, advice):
    assert advice in ask(["text"], **arguments)


def test_one_enormous_line_comes_in_pages_too():
    line = "".join(f"{number:09}," for number in range(PAGE_CHARACTERS // 8))
    page, _, more = ask([line]).rpartition("\n")
    assert len(page) == PAGE_CHARACTERS
    assert page + ask([line], offset=int(more.rpartition("=")[2][:-1])) == line


def test_a_page_that_was_asked_for_by_offset_alone_names_the_line_that_follows_it():
    text = "\n".join(f"line {number:07}" for number in range(PAGE_CHARACTERS // 5))
    page, _, more = ask([text], offset=PAGE_CHARACTERS).rpartition("\n")
    rest = ask([text], start_line=int(more.rpartition("=")[2][:-1]))
    assert f"{page}\n{rest}" == text[PAGE_CHARACTERS:]
