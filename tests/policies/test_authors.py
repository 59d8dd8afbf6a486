import json
from hashlib import sha256

import pytest

from tests.support.text_agents import AGENTS, DETAILS, IMAGE, RETRY, calling, history, message
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.reading import BodyReader
from trimtab.policies.authors import is_tool_output, is_users_answer, request_of
from trimtab.policies.conversation import Item, Kind, estimate_tokens
from trimtab.policies.steps import Turn


@pytest.mark.parametrize(
    ("text", "wrapped"),
    [
        ("<tool_response>a</tool_response>\n<tool_response>b</tool_response>", True),
        ("<returncode>0</returncode>\n<output>\n<doc><output>1</output> text</doc>\n</output>", True),
        ("<tool_response>a</tool_response> Why?", False),
        ("Look: <tool_response>a</tool_response>", False),
        ("<tool_output>a</tool_output> Mind this. <tool_result>b</tool_result>", False),
        ("<returncode>0</returncode><output></output> And: <returncode>1</returncode><output></output>", False),
    ],
)
def test_only_a_message_that_is_wholly_a_wrapper_is_a_tools(text, wrapped):
    assert is_tool_output(text) == wrapped


@pytest.mark.parametrize(
    ("ending", "quotes"),
    [
        ("The user provided the following feedback:\n<feedback>\nStop the server.\n</feedback>", True),
        ("<system-reminder>The user sent this: stop.</system-reminder><system-reminder>Plan.</system-reminder>", True),
        ("<system-reminder>Plan.</system-reminder>", False),
        ("The user said so, in some log.", False),
    ],
)
def test_a_users_words_are_found_behind_long_output(ending, quotes):
    assert is_users_answer(None, Item(Kind.RESULT, "a line\n" * 200 + ending)) == quotes


def read(*messages, reader=None):
    reader = reader or BodyReader(DIALECTS["chat"], estimate_tokens)
    return reader.read(json.dumps({"messages": messages}).encode()).conversation


def authors(reply, *parts, reader=None):
    """A letter for each part: a tool's or a person's."""
    items = read(reply, message("user", *parts), reader=reader).items[1:]
    return "".join({Kind.RESULT: "t", Kind.USER: "p"}[item.kind] for item in items)


CALL, ANSWER = calling("search", {"query": "pears"}), message("assistant", "Done.")
HEADER, FEEDBACK = "[execute_command for 'make'] Result:", "The user said:\n<feedback>\nUse tabs.\n</feedback>"


@pytest.mark.parametrize(
    ("reply", "parts", "expected"),
    [
        (CALL, ["Observation:\n3 pears"], "t"),
        (CALL, [IMAGE, "Observation:\nA page"], "tt"),
        (CALL, [f"Call id: call_1\nError:\nNo such tool{RETRY}"], "t"),
        (ANSWER, [f"Error:\nYour code snippet is invalid{RETRY}"], "t"),
        (CALL, ["Observation:\n3 pears\nNew task:\nNow count the apples."], "p"),
        (CALL, [f"Error:\nNo such tool{RETRY}\nNew task:\nStop.", IMAGE], "pp"),
        (CALL, ["Observation: you keep searching for pears."], "p"),
        (ANSWER, ["Observation:\nThe totals are still wrong."], "p"),
        (ANSWER, ["Error:\nIt does not start."], "p"),
        (ANSWER, [HEADER, "ok", DETAILS], "ttt"),
        (ANSWER, [f"{HEADER}\nok", "\n# TODO LIST UPDATE REQUIRED", DETAILS], "ttt"),
        (ANSWER, ["[browser_action for 'launch'] Result:", "ok", IMAGE, DETAILS], "tttt"),
        (ANSWER, [FEEDBACK, IMAGE, HEADER, "ok", DETAILS], "ppttt"),
        (ANSWER, [HEADER, "ok", FEEDBACK, IMAGE, DETAILS], "ttppp"),
        (ANSWER, [HEADER, "ok", "Stop there.", DETAILS], "ttpp"),
        (ANSWER, [HEADER, "ok", "Go on:\n<user_message>\nUse tabs.\n</user_message>", DETAILS], "ttpp"),
        (ANSWER, [HEADER, f"Still running.\n{FEEDBACK}", DETAILS], "ppp"),
        (ANSWER, [HEADER, "The user denied this operation.", DETAILS], "ppp"),
        (ANSWER, ["[ask_followup_question for 'Which?'] Result:\n<answer>\nBoth\n</answer>", DETAILS], "pp"),
        (ANSWER, ["<task>\nFix it.\n</task>", DETAILS], "pp"),
        (ANSWER, [f"{HEADER}\nok\nWhat does that mean?"], "p"),
    ],
)
def test_a_persons_words_among_tool_output_stay_a_persons(reply, parts, expected):
    assert authors(reply, *parts) == expected


def test_one_message_is_read_by_what_precedes_it_each_time():
    reader = BodyReader(DIALECTS["chat"], estimate_tokens)
    assert [authors(reply, "Observation:\nok", reader=reader) for reply in (CALL, ANSWER, CALL)] == ["t", "p", "t"]


def test_the_request_is_the_task_and_not_the_details_behind_it():
    items = read(message("user", "<task>\nFix it.\n</task>", DETAILS)).items
    assert request_of(items, Turn(0, 2, 2)) is items[0]


# Computed by release 0.1.0, which took all of this for a user's words.
RELEASED_KEYS = {
    "smolagents": "976e017d35499fcb",
    "smolagents_code": "7c6f14494b909615",
    "cline": "60f72e2552298a30",
    "cline_joined": "6c19dfd6b81d9c31",
}


@pytest.mark.parametrize("agent", AGENTS)
def test_stored_conversations_keep_their_keys_and_their_length(agent):
    conversation = read(*history(agent))
    assert conversation.items[-1].kind is Kind.RESULT
    assert sha256(b"".join(item.key for item in conversation.items)).hexdigest()[:16] == RELEASED_KEYS[agent.__name__]
    longer = read(*history(agent)[:-1], message("user", HEADER, "ok", FEEDBACK, DETAILS))
    assert longer.length == len(longer.items)
