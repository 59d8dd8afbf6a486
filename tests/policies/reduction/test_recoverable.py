import base64
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policies.reduction.reducing import EVERYTHING, REF, only, reduced, seeded, shown
from trimtab.policies.markers import refs_in
from trimtab.policies.reduction import ReductionOptions

NOISE = random.Random(0).randbytes(3_000)
BASE64 = base64.b64encode(NOISE).decode()
PAGE = f"""<!DOCTYPE html>
<html><head><meta charset="latin-1"><title>Café</title><style>{"p {{ color: red }} " * 150}</style></head>
<body><h2>Menu</h2><script>track("<p>no</p>")</script>
<ul><li><p>Tea &amp; <b>cake</b></p><li><a class="x" href="/order?a=1&amp;b=2">Order</a></ul>
<table><tr><th>Item<th>Price<tr><td>Tea<td><del>4</del> 3</table>
<pre>if a:
    List&lt;String&gt;</pre><p>10<sup>3</sup></p></body></html>"""


def chatter(first, last):
    return "".join(f"12:00:00 worker handled request number {n}\n" for n in range(first, last))


def restored(text, original):
    """The text with the lines that each marker names put back."""
    lines = original.split("\n")
    return re.sub(
        r"\[trimtab omitted .*\(lines (\d+)-(\d+)\).*\]", lambda m: "\n".join(lines[int(m[1]) - 1 : int(m[2])]), text
    )


def test_a_shortened_log_says_who_omitted_what_and_that_the_source_is_intact():
    log = chatter(0, 500)
    result = reduced(log, command="cat service.log")
    assert result.omits
    assert re.search(r"trimtab omitted \d+ of 501 lines .* this copy; the source is intact", result.text)
    assert refs_in(result.text) == [REF]
    assert restored(result.text, log) == log


def test_line_numbers_are_those_of_the_coloured_original():
    log = chatter(0, 500)
    assert restored(shown(log.replace("worker", "\x1b[1mworker\x1b[0m")), log) == log


def test_no_line_numbers_are_given_for_text_that_was_escaped():
    text = shown("Script completed\n" + json.dumps({"exit_code": 0, "output": chatter(0, 500)}))
    assert refs_in(text) == [REF]
    assert '"exit_code":0' in text
    assert "(lines" not in text


@pytest.mark.parametrize("text", [chatter(0, 500), PAGE, BASE64, json.dumps(list(range(2_000)))])
def test_nothing_is_omitted_without_recall_or_by_default(text):
    assert reduced(text).omits
    assert "omitted" not in shown(text, ref=None) + shown(text, ReductionOptions())


def test_what_repacking_makes_small_enough_loses_nothing():
    assert not reduced("waiting for the server\n" * 900).omits


FAILURES = [
    'Traceback (most recent call last):\n  File "tests/test_b.py", line 3\n    def broken(:\n'
    + '  File "lib.py", line 9, in load\n    step()\n' * 20
    + "SyntaxError: invalid syntax\n",
    "==== ERRORS ====\n__ collecting tests/test_b.py __\n" + "captured output\nand more\n" * 20 + "==== summary ====\n",
    "panic: nil map\n\ngoroutine 1 [running]:\n" + "main.load(0x1)\n\t/app/main.go:12 +0x1d\n" * 20,
    "java.lang.IllegalStateException: closed\n" + "".join(f"\tat app.Main.run(Main.java:{n})\n" for n in range(30)),
    "not ok 212 - adds numbers\n",
    "Tests: 1 passed, 1 total\n",
]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_run_keeps_its_status_errors_and_verdict(failure):
    passing = "".join(f"tests/test_a.py::test_error[{n}] PASSED\n" for n in range(300))
    text = shown(f"Process exited with code 2\nOutput:\n{passing}{failure}{passing}1 error in 2s\n")
    assert text.startswith("Process exited with code 2\n")
    assert failure in text
    assert text.endswith("1 error in 2s\n")
    assert text.count("PASSED") < 50


@pytest.mark.parametrize(
    "wrapper",
    ["Exit code 1\n%s", "<returncode>137</returncode>\n<output>\n%s</output>", "%s(Command exited with code 2)"],
)
def test_a_failure_in_unknown_words_passes_through(wrapper):
    assert reduced(wrapper % (chatter(0, 200) + "Datei kaputt\n" + chatter(200, 400))) is None


def test_one_huge_line_keeps_both_ends():
    text = shown("start " + "some words " * 2_000 + "end")
    assert re.fullmatch(r"start .{200,400}\[trimtab omitted 21509 characters \(line 1\).*\].{200,400}end", text)


def test_shortened_json_says_how_many_items_are_missing():
    names = [f"customer number {n} of the shop" for n in range(120)]
    value = json.loads(shown(json.dumps({"names": names, "total": 120})))
    *first, notice, last = value["names"]
    assert (first, last, value["total"]) == (names[: len(first)], names[-1], 120)
    assert f"omitted {119 - len(first)} of 120 items" in notice
    assert refs_in(notice) == [REF]


@pytest.mark.parametrize("failure", [{"status": "failed"}, {"error": {"code": 7}}, {"ok": False}, {"status": 503}])
def test_shortened_json_keeps_failed_items(failure):
    jobs = {f"job{n}": {"status": "done", "error": None} for n in range(400)} | {"job200": failure}
    value = json.loads(shown(json.dumps(jobs)), object_pairs_hook=dict)
    assert value.get("rows", value)["job200"] == failure
    assert "job199" not in value.get("rows", value)


def test_a_failed_run_among_many_keeps_its_verdict():
    logs = [chatter(n, 90) for n in range(6)]
    logs[4] += "FAILED: 1 of 90"
    text = shown(json.dumps(dict(enumerate(logs))))
    assert refs_in(text)
    assert "FAILED: 1 of 90" in text


@pytest.mark.parametrize("padding", range(12))
def test_a_long_string_is_cut_between_characters(padding):
    whole = " " * padding + "😀" * 900
    text = shown(json.dumps({"body": whole}), only("long_json", min_chars=2_000, keep_chars=1_000))
    kept, found, _ = json.loads(text)["body"].partition("[trimtab omitted")
    assert found
    assert whole.startswith(kept)


def test_a_shortened_search_shows_every_file_and_counts_the_rest():
    many = "".join(f"src/big.py:{n}:use(total, {n})\n" for n in range(1, 401))
    text = shown(f"Output:\n{many}src/small.py:7:total = 0\n", command="rg -n total")
    kept = text.count("use(total")
    assert "src/small.py:7:total = 0" in text
    assert f"omitted {400 - kept} of 401 result lines, in 1 files (lines {kept + 2}-401)" in text
    assert f"src/big.py ({400 - kept})" in text


def test_compiler_errors_are_not_thinned_out_as_search_results():
    errors = "".join(f"src/main.c:{n}:5: error: unknown name_{n}\n" for n in range(300))
    assert shown(errors).count("error: unknown") == 300


def test_a_shortened_diff_keeps_every_file_and_what_follows():
    small = "--- a/app.py\n+++ b/app.py\n@@ -1,2 +1,2 @@\n keep\n-old\n+new\n"
    lock = "--- /dev/null\n+++ b/lock\n@@ -0,0 +1,400 @@\n" + "".join(f"+package {n}\n" for n in range(400))
    diff = f"{lock}{small}- 2 checks failed\n"
    text = shown(diff, command="git diff; check")
    assert text.startswith(lock[:200])
    assert text.endswith(f"{small}- 2 checks failed\n")
    assert len(text) < 1_500
    assert restored(text, diff) == diff


@pytest.mark.parametrize("blob", [BASE64, base64.encodebytes(NOISE).decode(), NOISE.hex()])
def test_a_blob_leaves_its_start_and_its_surroundings(blob):
    text = shown(f"image:\n{blob}\nsaved", only("blobs"))
    assert text.startswith(f"image:\n{blob[:32]}[trimtab omitted")
    assert text.endswith("\nsaved")
    assert len(text) < 300


@pytest.mark.parametrize("value", [BASE64, f"data:image/png;base64,{BASE64}", f'<img src="data:;base64,{BASE64}"> a'])
def test_json_stays_valid_around_a_blob(value):
    assert refs_in(json.loads(shown(json.dumps({"image": value})))["image"]) == [REF]


@pytest.mark.parametrize("text", ["=" * 3_000, "GATTACA" * 500, "\n".join(NOISE[n:][:32].hex() for n in range(60))])
def test_readable_runs_are_not_blobs(text):
    assert reduced(text, only("blobs")) is None


def test_a_page_becomes_its_text_and_links():
    *lines, notice, end = shown(f"<returncode>0</returncode>\n<output>\n{PAGE}\n</output>").split("\n")
    assert lines[2:] == [
        "Café",
        "## Menu",
        "- Tea & cake",
        "- [Order](/order?a=1&b=2)",
        "| Item | Price",
        "| Tea | ~~4~~ 3",
        "if a:",
        "    List<String>",
        "10^3",
    ]
    assert "(lines 3-9)" in notice
    assert end == "</output>"


def test_a_table_keeps_its_rows_where_each_cell_holds_a_paragraph():
    rows = "<tr>\n<td>\n<p>Tea</p>\n</td><td><div><p>3</p></div></td></tr><tr><td></td><td><p>a</p><p>b</p></td></tr>"
    text = shown(PAGE.replace("</table>", f"{rows}</table><p>One</p>two"), only("html"))
    assert "\n| Tea | 3\n| | a\nb\nOne\ntwo\n" in text


def test_every_page_of_several_is_read():
    text = shown(f"{PAGE}\ncurl: (6) no such host\n{PAGE.replace('Menu', 'Hours')}", only("html"))
    assert all(part in text for part in ("## Menu", "curl: (6) no such host", "## Hours"))


@pytest.mark.parametrize(
    "text",
    [
        "List<String> names = new ArrayList<String>();\n" * 90,
        '<project>\n<body id="1">\n' + "<name>app</name>\n" * 200,
        f'TEMPLATE = """\n{PAGE}\n"""',
        "<html>" + "<b>text" * 900,
    ],
)
def test_other_angle_brackets_are_left(text):
    assert reduced(text, only("html")) is None


fragments = st.sampled_from(
    [
        *'{}[]",:\\\n\r\t\x00�²٣',
        "<html>",
        "</html>",
        "<a href>",
        "\x1b[",
        "@@ -1,2 +1 @@",
        "a/b.py:1:",
        "     1\t",
        "--",
        "error",
        "50%",
        BASE64[:1200],
        chatter(0, 40),
        '{"a":"' + "\\n" * 9 + '\\x"}',
        "TextContent(type='text', text='",
    ]
)


@seeded
@given(st.lists(fragments, min_size=10, max_size=40).map("".join))
def test_any_text_is_reduced_the_same_way_twice_and_omissions_are_marked(text):
    result = reduced(text, EVERYTHING)
    assert result == reduced(text, EVERYTHING)
    assert result is None or result.omits == bool(refs_in(result.text))


def test_a_numbered_list_keeps_its_numbers():
    lists = """<ol><li>Stop<ul><li>gently</ul><li><h3>Copy</h3><ol start="7"><li>one<li value="20">two<li>three</ol>
    <template><ol><li>unseen</ol></template><li><p>Start</ol></ol><ol reversed start=2><li>b<li>a</ol><li>stray"""
    lines = ["1. Stop", "- gently", "2. ### Copy", "7. one", "20. two", "21. three", "3. Start", "2. b", "1. a"]
    assert "\n".join([*lines, "- stray"]) in shown(PAGE.replace("<h2>", f"{lists}</li><h2>"))
