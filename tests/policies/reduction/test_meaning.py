"""In mode `normal`, no pass changes what an output means."""

import json
import random
import tomllib
from importlib.resources import files

import pytest

from tests.policies.reduction.reducing import SPACING_NOTE, shown
from trimtab.policies.reduction import ReductionOptions

NORMAL = ReductionOptions(**tomllib.loads((files("trimtab.config") / "modes.toml").read_text())["normal"]["reduction"])


def sent(text, command="make"):
    return shown(text, NORMAL, command)


def amid(lines, *middle):
    """With each of `middle` at a place of its own, far from both ends."""
    lines = list(lines)
    for at, text in enumerate(middle):
        lines.insert(len(lines) // 2 + 20 * at, text)
    return "\n".join(lines)


def assert_shortened_around(lines, *middle, command="make"):
    text = sent(amid(lines, *middle), command)
    assert [part for part in middle if part not in text] == []
    assert "[trimtab omitted" in text
    assert len(text) < 50_000


def log(count=1_200):
    rng = random.Random(0)
    for n in range(count):
        time = f"2026-03-01T12:{n // 60 % 60:02}:{n % 60:02}Z"
        yield f"{time} INFO request {rng.getrandbits(32):08x} to /api/orders/{n} gave 200 in {rng.randint(5, 90)}ms"


def pods():
    rng = random.Random(0)
    for n in range(730):
        name = f"{rng.choice(['web', 'worker'])}-7d9f8c6b5-{''.join(rng.choices('bcdfghjklmnpq2456789', k=5))}"
        yield f"{name:48}1/1     Running            0          {n % 40 + 1}d      10.0.{n % 7}.{n % 250}"


def passing(form):
    rng = random.Random(0)
    words = ["adds", "removes", "the", "cart", "order", "total", "when", "empty", "twice", "with", "discount"]
    return [form.format(n=n, words=" ".join(rng.choices(words, k=rng.randint(6, 12)))) for n in range(1_400)]


CONTEXT = "".join(f" line {n} is as it was before\n" for n in range(5))
COLOURS = "-\x1b[31mfailed\x1b[0m\n+\x1b[33mfailed\x1b[0m\n"
RETURNS = "-Fetching 10%\rFetching 20%\rFetching 90%\n+Fetching 10%\rFetching 30%\rFetching 90%\n"
FINDINGS = "".join(f"-src/shop/orders/views.py:{n}: unused import\n" for n in range(10, 15))
FINDINGS_AROUND = "".join(f"src/shop/orders/views.py:{n}: unused import\n" for n in range(10, 15))


@pytest.mark.parametrize("change", [COLOURS, RETURNS, FINDINGS, FINDINGS.replace("-", "+"), "-a\r\n+a\n"])
@pytest.mark.parametrize(
    ("command", "header"),
    [
        ("git diff", "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1,6 +1,6 @@\n"),
        ("./review", "commit 1f\n\n--- a/x\n+++ b/x\n@@ -1,6 +1,6 @@\n"),
        ("./review", "\x1b[1m+++ b/x\x1b[m\n\x1b[36m@@ -1,6 +1,6 @@\x1b[m\n\x1b[31m-old\x1b[m\n"),
        ("./review", "@@@ -1,6 -1,6 +1,6 @@@\n"),
        ("./review", "3c3\n< old\n---\n> new\n"),
        ("./review", "***************\n*** 1,6 ****\n"),
        ("git log -p | tail -9", ""),
        ("git -C app show HEAD | tail -9", ""),
        ("diff -u a b | tail -9", ""),
        ("pytest", "Snapshot does not match\n"),
    ],
)
def test_a_diff_keeps_its_bytes(command, header, change):
    diff = header + CONTEXT + change
    assert sent(diff, command) == diff


def test_a_diff_by_words_is_not_grouped_as_a_search():
    diff = f"@@ -1,5 +1,5 @@\n{FINDINGS_AROUND}"
    assert sent(diff) == diff


@pytest.mark.parametrize("command", ["grep -rn failed tests", "./app --color=always", "cat tests/run.out"])
def test_colours_stay_where_they_may_be_the_point(command):
    text = "".join(f"\x1b[31mcheck {n} is red\x1b[0m\n" for n in range(9))
    assert sent(text, command) == text
    assert "\x1b" not in sent(text)


INDENTED = [
    json.dumps({f"key{n}": [n] for n in range(30)}, indent=2),
    json.dumps({"total": 30, "rows": [{"identifier": n, "name": "pear"} for n in range(30)]}, indent=4),
    json.dumps({"title": "Notes", "body": 'a "line"\n' * 90}, indent=2),
]


@pytest.mark.parametrize("text", INDENTED, ids=["object", "records", "escapes"])
@pytest.mark.parametrize(
    "command",
    ["python export.py --pretty", "cat tests/expected.out", "cat run.out", "cat golden/a.log", "./dump --indent 4"],
)
def test_spacing_stays_where_the_call_is_about_it(command, text):
    assert sent(text, command) == text


@pytest.mark.parametrize("text", [*INDENTED, json.dumps(list(range(30_000)), indent=2)], ids=range(4))
def test_spacing_never_goes_without_a_word(text):
    assert "removed the spacing" in sent(text, "python export.py").rpartition("\n")[2]


PAGE = (
    "<!doctype html>\n<html>\n<head>\n<title>Shop</title>\n<style>\np { color: red }\n</style>\n<!-- a\nnote -->\n"
    '<script>\nlet a = 1\n</script>\n</head>\n<body>\n<svg>\n<g/>\n</svg>\n<a class="b"\nhref="/">Home</a>\n'
    "<textarea>\nx</textarea>\n</body>\n</html>"
)
TESTS = amid((f"tests/test_a.py::test_{n} PASSED" for n in range(600)), "tests/test_a.py::test_b FAILED in <module>")


@pytest.mark.parametrize("after", ["", "\nE   assert '</html>' in page", f"\n{PAGE}"], ids=["alone", "quote", "page"])
def test_what_follows_a_page_stays_wherever_the_page_was_cut(after):
    lines = PAGE.split("\n")
    for count in range(1, len(lines) + 1):
        text = "\n".join([*lines[:count], TESTS]) + after
        assert TESTS in sent(text, f"curl -s localhost:8000 | head -{count}; pytest -v"), count


@pytest.mark.parametrize(
    "odd",
    [
        ["2026-03-01T12:10:00Z WARN disk is at 97%", "2026-03-01T12:10:20Z EMERG the array is degraded"],
        ["2026-03-01T12:10:00Z ALERT request 0a1b2c3d to /api/orders/7 gave 200 in 12ms"],
        ["2026-03-01T12:10:00Z INFO request 0a1b2c3d to /api/orders/7 gave 503 in 12ms"],
        ["2026-03-01T12:10:00Z INFO request 0a1b2c3d to /api/orders/7 gave 200 in 91000ms"],
        ["Speicher voll\n" + "\n".join(f"    in Schritt {n} von vielen" for n in range(20))],
        ["磁盘已满"],
    ],
)
def test_a_log_keeps_its_odd_lines(odd):
    assert_shortened_around(log(), *odd)


@pytest.mark.parametrize("state", ["0/1     CrashLoopBackOff   14", "1/1     Terminating   0", "0/1     Running   0"])
@pytest.mark.parametrize("count", [1, 12, 40])
def test_a_table_keeps_its_odd_rows(state, count):
    rows = [f"api-5c6d7f8b9-x{n}kqz    {state}    3d    10.0.1.9" for n in range(count)]
    assert_shortened_around(pods(), *rows, command="kubectl get pods")


PHPUNIT = """1) Tests\\CartTest::testTotal
Failed asserting that two arrays are equal.
--- Expected
+++ Actual
@@ @@
 Array (
-    'total' => '10.00'
+    'total' => '12.00'
 )

/app/tests/CartTest.php:42"""
RSPEC = (
    "  1) Cart adds\n     Failure/Error: expect(a).to eq(10)\n\n       expected: 10\n            got: 12\n     # a.rb:4"
)
JEST = "  ● Cart › adds\n\n    expect(received).toBe(expected)\n\n    Expected: 10\n    Received: 12\n\n    at a.js:4:2"
EXUNIT = "  1) test adds (CartTest)\n     code:  assert total == 10\n     left:  12\n     right: 10"


@pytest.mark.parametrize("failure", [PHPUNIT, RSPEC, JEST, EXUNIT], ids=["phpunit", "rspec", "jest", "exunit"])
@pytest.mark.parametrize("form", ["Test 'Tests\\CartTest::test{n}' {words}", "  ✓ {words} ({n} ms)"])
def test_a_failure_stays_whole(form, failure):
    assert_shortened_around(passing(form), failure)


def test_many_like_failures_all_stay_whole():
    failures = "\n\n".join(PHPUNIT.replace("12.00", f"{n}.50") for n in range(60))
    assert_shortened_around(log(), failures)


@pytest.mark.parametrize(
    ("form", "odd"),
    [
        ("[{n}/30000] Building CXX object src/part{n}/CMakeFiles/unit{n}.cpp.o", "ERROR: no rule for libz.a"),
        ("gcc -O2 -Wall -Werror -Iinclude -c src/unit{n}.c -o build/unit{n}.o", "Datei kaputt"),
    ],
)
def test_two_megabytes_of_a_failed_build_keep_the_cause(form, odd):
    assert_shortened_around(["Exit code 2", *(form.format(n=n) for n in range(30_000))], odd)


def test_a_diff_inside_a_log_stays_whole():
    assert_shortened_around(log(), "--- a/x\n+++ b/x\n@@ -1,300 +1,0 @@\n" + "\n".join(f"-a {n}" for n in range(300)))


def test_lines_that_are_all_unlike_are_left():
    rng = random.Random(0)
    text = "\n".join(" ".join(rng.choices(["word", "a.b", "12", "other"], k=30)) for _ in range(600))
    assert sent(text) == text


MINIFIED = "function(e){if(!e)throw new Error(t);return e.error}," * 12_000


@pytest.mark.parametrize(
    "around",
    [
        "%s\nTypeError: x is undefined",
        "bundle.js:1\n%s\n" + " " * 300_000 + "^\nTypeError: x is undefined",
        "%s TypeError: x is undefined " + MINIFIED,
        amid(log(), "%s\nTypeError: x is undefined").replace("% ", ""),
        "const a = 1;\n" * 900 + "%s\nTypeError: x is undefined",
        FINDINGS_AROUND + "dist/a.js:1:%s\nTypeError: x is undefined",
    ],
    ids=["first", "caret", "inside", "log", "source", "search"],
)
def test_a_huge_line_is_clipped_and_the_error_kept(around):
    text = sent(around % MINIFIED, "node bundle.js")
    assert "TypeError: x is undefined" in text
    assert "[trimtab omitted" in text
    assert len(text) < 55_000


@pytest.mark.parametrize(
    "odd", [{"phase": "Evicted"}, {"ready": False}, {"note": "held"}, {"spec": {"zone": "moon"}}, {"age": None}]
)
def test_long_json_keeps_its_odd_item(odd):
    items = [
        {"name": f"pod-{n}", "phase": "Running", "ready": True, "age": n % 40, "spec": {"zone": "eu"}}
        for n in range(3_000)
    ]
    items[1_500] |= odd
    text = sent(json.dumps({"items": items}), "kubectl get pods -o json").removesuffix(SPACING_NOTE)
    assert '"pod-1500"' in text
    assert '"pod-1499"' not in text
    assert json.loads(text)


def test_a_log_inside_json_keeps_its_odd_line():
    jobs = {f"job{n}": amid(log(300), *["EMERG the array is degraded"] * (n == 3)) for n in range(6)}
    text = sent(json.dumps(jobs))
    assert "EMERG the array is degraded" in json.loads(text.removesuffix(SPACING_NOTE))["job3"]
    assert len(text) < 45_000


def test_a_long_search_keeps_its_odd_hit():
    hits = [f"conf/hosts.yml:{n}:  host{n}.example.com: verify = true" for n in range(3_000)]
    text = sent(amid(hits, "conf/hosts.yml:1500:  db7.example.com: verify = false"), "rg -n verify")
    assert "1500:  db7.example.com: verify = false" in text
    assert "[trimtab omitted" in text
