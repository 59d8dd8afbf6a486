import pytest

from trimtab.policies.authors import is_tool_output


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
