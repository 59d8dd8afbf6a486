"""Each lossless form is read back by a decoder that shares no code with its pass."""

import ast
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policies.reduction.reducing import SPACING_NOTE, only, reduced, seeded, shown
from trimtab.policies.reduction import ReductionOptions

keys = st.sampled_from(["identifier", "display_name", "a.b", "", "rows", "trimtab", 'é"\\', "created_at_time"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6)
records = st.fixed_dictionaries(
    {
        "identifier_of_the_record": scalars,
        "measured_dimensions": st.fixed_dictionaries({"width_in_metres": scalars, "": values}),
        "anything_else_at_all": values,
    }
)
rows = st.lists(records | records | records | values, min_size=4, max_size=7)
collections = rows | st.lists(rows, max_size=2) | rows.map(lambda items: {str(n): v for n, v in enumerate(items)})


def expand(value):
    if isinstance(value, list):
        return [expand(item) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) != ["trimtab", "columns", "rows"]:
        return {key: expand(item) for key, item in value.items()}

    def record(row):
        if not isinstance(row, list):
            return expand(row)
        built = {}
        for column, cell in zip(value["columns"], row, strict=True):
            *parents, name = column.split(".")
            place = built
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = expand(cell)
        return built

    item = (lambda group: [record(row) for row in group]) if "arrays of" in value["trimtab"] else record
    rows = value["rows"]
    return [item(row) for row in rows] if isinstance(rows, list) else {key: item(row) for key, row in rows.items()}


@seeded
@given(collections, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_round_trip(value, indent, ascii_only):
    text = shown(json.dumps(value, indent=indent, ensure_ascii=ascii_only), only("compact_json"))
    assert json.dumps(expand(json.loads(text.removesuffix(SPACING_NOTE)))) == json.dumps(value)


def test_like_objects_become_a_table():
    value = [{"identifier": n, "size": {"width": n, "height": 2}} for n in range(20)]
    table = json.loads(shown(json.dumps(value), ReductionOptions()))
    assert table["columns"] == ["identifier", "size.width", "size.height"]
    assert table["rows"][19] == [19, 19, 2]


def test_values_keep_their_spelling():
    spellings = ["1.10", "1E+3", "-0", "123456789012345678901234567890", r'"\u00e9\/  é"', r'"\ud83d"', "1e999"]
    text = "{\n" + ",\n".join(f'        "same": {spelling}' for spelling in spellings) + "\n}"
    assert shown(text) == "{" + ",".join(f'"same":{spelling}' for spelling in spellings) + "}" + SPACING_NOTE


@pytest.mark.parametrize("ending", ["1,\n}", "1", "NaN\n}", "01\n}", '"open\n}', "1\n};", "1\n]", "[" * 5_000])
def test_what_is_not_json_is_left(ending):
    assert reduced("{\n" + '        "key": 1,\n' * 9 + f'"last": {ending}', only("compact_json")) is None


@pytest.mark.parametrize(
    "wrapper",
    [
        "Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n%s\n",
        "<returncode>0</returncode>\n<output>\n%s</output>",
        "<output>%s</output>",
        "HTTP/1.1 200 OK\r\n\r\n%s\r\n\n(Command exited with code 3)",
    ],
)
def test_json_is_found_inside_wrappers(wrapper):
    value = {f"key{n}": [n] for n in range(12)}
    compact = wrapper % json.dumps(value, separators=(",", ":"))
    assert shown(wrapper % json.dumps(value, indent=2)) == compact.removesuffix("\n") + SPACING_NOTE


def rewrap(text, literal):
    """Puts the outermost block back into a string literal."""
    return re.sub(r"(`{3,})\n(.*)\n\1", lambda block: literal(block[2]), text, count=1, flags=re.DOTALL)


escaped_texts = st.lists(st.text() | st.sampled_from(["```", "````", "\\n", "'", '"', "\x1b"]), min_size=60).map(
    "\n".join
)


@seeded
@given(escaped_texts)
def test_wrapped_json_round_trip(text):
    value = {"exit_code": 1, "output": text, "wall_time_seconds": 0.25}
    result = shown(json.dumps(value), only("wrappers"))
    assert json.loads(rewrap(result, json.dumps) if "\n" in result else result) == value


@seeded
@given(escaped_texts)
def test_wrapped_content_round_trip(text):
    result = shown(f"[TextContent(type='text', text={text!r}, annotations=None)]", only("wrappers"))
    call = ast.parse(rewrap(result, repr) if "\n" in result else result, mode="eval").body.elts[0]
    assert call.keywords[1].value.value == text


def test_json_under_two_wrappers_is_reached():
    inner = json.dumps([{"identifier": n, "name": "é"} for n in range(30)], indent=2, ensure_ascii=False)
    outer = json.dumps({"content": [{"type": "text", "text": inner}]}, indent=2)
    result = reduced(f"meta=None content=[TextContent(type='text', text={outer!r})] isError=False", ReductionOptions())
    assert set(result.saved) == {"wrappers", "compact_json"}
    assert '[29,"é"]' in result.text
    assert result.text.endswith("isError=False")
    assert not result.omits


@pytest.mark.parametrize("command", ["rg -n total", "git diff"])
def test_lines_of_files_are_taken_out_of_a_command_result(command):
    lines = "@@ -1,9 +1,9 @@\n" + "".join(f' \t\tlabel = "total {n}"\n' for n in range(9))
    text = "Script completed\n" + json.dumps({"chunk_id": "1f", "exit_code": 0, "output": lines})
    assert lines in shown(text, command=command)


def test_half_a_character_stays_escaped():
    assert "\ud83d" not in shown(json.dumps({"output": "a line\n" * 40 + "\ud83d"}))


plain = st.text(st.characters(exclude_characters="\x1b\r"), max_size=30)
colours = st.sampled_from(["\x1b[0m", "\x1b[1;31m", "\x1b[38;5;208m", "\x1b[K", "\x1b[m", "\x1b[?25l"])


@seeded
@given(st.lists(st.tuples(colours, plain), min_size=40))
def test_only_the_colours_go(parts):
    assert shown("".join(code + text for code, text in parts), only("terminal")) == "".join(text for _, text in parts)


def test_a_meter_keeps_its_last_frame():
    frames = "".join(f"{stage}: {n}% ({n}/100)\r" for stage in ("Counting", "Receiving") for n in range(101))
    expected = "Counting: 100% (100/100)\rReceiving: 100% (100/100)\rerror: disk full\r\ndone\r\n"
    assert shown(frames + "error: disk full\r\ndone\r\n") == expected


@pytest.mark.parametrize("line", ["%d,15%%\r", "line %d\r", "1/%d/2024 sold\r", "%d%%\r\n", "disk%d: 15%%\r"])
def test_lines_that_end_in_a_return_are_not_progress(line):
    assert reduced("".join(line % n for n in range(40)), only("terminal")) is None


def test_a_diff_by_words_keeps_its_colours():
    text = "\x1b[36m@@ -1,9 +1,9 @@\x1b[m\n" + "limit is \x1b[31m10\x1b[m\x1b[32m20\x1b[m\n" * 9
    assert reduced(text, only("terminal")) is None


NOTE = "[trimtab: the line above occurs 9 times in a row]"


@seeded
@given(st.lists(st.tuples(plain | st.sampled_from(["", "retrying the connection\r"]), st.integers(1, 40))))
def test_repeats_round_trip(runs):
    text = "\n".join(line for line, count in runs for _ in range(count))
    lines = []
    for line in shown(text, only("repeats")).split("\n"):
        note = re.fullmatch(r"\[trimtab: the line above occurs (\d+) times in a row\]", line)
        lines += [lines[-1]] * (int(note[1]) - 1) if note else [line]
    assert "\n".join(lines) == text


def test_repeats_are_counted_unless_that_would_be_ambiguous():
    run = "retrying the connection\n" * 9
    assert shown(run) == f"retrying the connection\n{NOTE}\n"
    assert reduced(f"{run}{NOTE}") is None


paths = st.sampled_from(["source/my-2-files/module.py", r"C:\work\project\main.cs", "source/my", "12:30", ""])
search_lines = st.tuples(paths, st.sampled_from(":-"), st.lists(plain | st.just("\n--"), min_size=1, max_size=8))


@seeded
@given(st.lists(search_lines))
def test_search_round_trip(groups):
    text = "\n".join(f"{path}{sign}{n}{sign}{line}" for path, sign, lines in groups for n, line in enumerate(lines))
    lines, left, path = [], 0, ""
    for line in shown(text, only("search_paths")).split("\n"):
        if left:
            lines.append(line if line == "--" else path + re.match(r"\d+(.)", line)[1] + line)
            left -= 1
        elif heading := re.fullmatch(r"(.*) \((\d+) lines\):", line):
            path, left = heading[1], int(heading[2])
        else:
            lines.append(line)
    assert "\n".join(lines) == text


def test_a_path_is_written_once_and_whole():
    text = "".join(f"source/billing/invoice.py:{n}:\ttotal = {n}\n" for n in range(1, 6))
    expected = "source/billing/invoice.py (5 lines):\n" + "".join(f"{n}:\ttotal = {n}\n" for n in range(1, 6))
    assert shown(text, command="rg -n total") == expected


@seeded
@given(
    st.lists(plain.map(lambda text: text.replace("\n", "")), min_size=20), st.integers(1, 9_000), st.sampled_from("\t→")
)
def test_line_numbers_lose_only_their_padding(lines, first, sign):
    numbered = list(enumerate(lines, first))
    text = "\n".join(f"{n:6}{sign}{line}" for n, line in numbered)
    assert shown(text, command="cat -n a.py") == "\n".join(f"{n}{sign}{line}" for n, line in numbered)


def test_a_column_of_padded_figures_is_not_a_margin():
    assert reduced("".join(f"{n * 10:6}\tapples\n" for n in range(30)), command="cat stock.tsv") is None
