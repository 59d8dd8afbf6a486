import json
import re

import pytest

from trimtab.policies.conversation import estimate_tokens
from trimtab.policies.reduction import ReductionOptions, reduce_output
from trimtab.policies.reduction.purpose import ToolOutput

OPTIONS = ReductionOptions(line_numbers={"enabled": True}, sparse_numbers={"enabled": True})
LINES = ["\t" * (n % 3) + f'print("line\\t{n}")' * (n % 7 > 0) for n in range(60)]


def read(text, tool="Read", arguments='{"file_path": "a.py"}'):
    result = reduce_output(ToolOutput(text, tool, arguments), OPTIONS, estimate_tokens, None)
    return result.text if result else text


def numbered(lines, margin="{}\t"):
    return "\n".join(margin.format(n) + line for n, line in enumerate(lines, 13))


@pytest.mark.parametrize("margin", ["{}\t", "{:6}→"])
def test_a_line_keeps_its_whole_margin_or_none(margin):
    note, *lines = read(numbered(LINES, margin)).split("\n")
    assert "only some lines" in note
    kept = {13, *range(15, 71, 5), 72}
    assert lines == [f"{n}{margin[-1]}" * (n in kept) + line for n, line in enumerate(LINES, 13)]


@pytest.mark.parametrize(
    ("lines", "tool"), [(LINES[:20], "Read"), (LINES, "view"), ([f"{n * n}\tapples" for n in range(60)], "Read")]
)
def test_every_number_stays_in_a_close_look_another_tool_and_a_table_of_figures(lines, tool):
    assert read(numbered(lines), tool) == numbered(lines)


def test_a_file_read_leaves_the_command_result_of_a_script_and_keeps_its_own_escapes():
    file = json.dumps({"wall_time_seconds": 1, "output": "\n".join(LINES)}, indent=1)
    printed = json.dumps({"chunk_id": "1f", "wall_time_seconds": 0.1, "exit_code": 0, "output": file})
    script = 'text(await tools.exec_command({cmd: "cat a.json"}))'
    assert re.search(f"```\n{re.escape(file)}\n```", read(f"Script completed\nOutput:\n{printed}", "exec", script))
    assert read(printed) == printed


@pytest.mark.parametrize(
    ("margin", "tool", "arguments"),
    [("{:6}\t", "shell", '{"command": "cat listing.out"}'), ("{}\t", "Read", '{"table": "orders"}')],
)
def test_numbers_that_are_the_files_own_stay(margin, tool, arguments):
    assert read(numbered(LINES, margin), tool, arguments) == numbered(LINES, margin)
