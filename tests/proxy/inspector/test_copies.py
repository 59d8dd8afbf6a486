import base64
import json
from random import Random

import pytest

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Cause, Edit
from trimtab.policies.steps import calls_of
from trimtab.proxy.inspector.copies import MOST_CHARACTERS, Texts, label_of, shortening, title_of

KEY_LINES = [base64.b64encode(Random(line).randbytes(48)).decode() for line in range(25)]
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])
TOKEN = "ghp_" + "a1B2c3D4e" * 4


@pytest.mark.parametrize(
    ("before", "after", "secret"),
    [
        (f"start\n{KEY}\nend", "\n".join(["[gap]", *KEY_LINES[-3:], "end"]), KEY_LINES[-2]),
        (json.dumps({"output": KEY}), f"[gap] Last line: {KEY_LINES[-1][:30]}…", KEY_LINES[-1][:30]),
        (f"use {TOKEN} here", f"use {TOKEN[:14]}… [gap]", TOKEN[:14]),
        ('[{"user": "ann", "password": "Tr0ub4dor-x"}]', "ann Tr0ub4dor-x", "Tr0ub4dor-x"),
        ("mysql -u root -pS3cr9t db", "[gap]S3cr9t db", "S3cr9t"),
    ],
    ids=["the end of a key", "an escaped key", "half a token", "without its label", "a short one"],
)
def test_a_secret_stays_masked_in_a_copy_that_lost_its_context(before, after, secret):
    masked = Texts.of(before, after).masked()
    for text, original in zip(masked, (before, after), strict=True):
        assert secret[:8] not in text and secret[-8:] not in text and "[redacted]" in text
        assert text.count("\n") == original.count("\n")


@pytest.mark.parametrize(
    ("before", "secret"),
    [
        (f"use \x1b[32m{TOKEN}\x1b[0m here", TOKEN),
        (json.dumps({"output": f"use \x1b[32m{TOKEN}\x1b[0m here"}), TOKEN),
        ('\x1b[34;1m"password"\x1b[0m: \x1b[0;32m"S3cr9t"\x1b[0m here', "S3cr9t"),
        ("DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=Tr0ub4dor-x here", "Tr0ub4dor-x"),
    ],
    ids=["a token", "escaped", "jq", "grep"],
)
def test_colours_do_not_hide_a_secret(before, secret):
    for text in (*Texts.of(before, f"[gap] {secret} here").masked(), title_of([Item(Kind.USER, before)])):
        assert secret[:6] not in text and secret[-6:] not in text and "here" in text


def test_a_secret_that_only_the_copy_gives_away_is_masked_in_the_original():
    before, _ = Texts.of("<td>password:</td><td>Tr0ub4dor-x</td>", "password: Tr0ub4dor-x").masked()
    assert before == "<td>password:</td><td>[redacted]</td>"


def test_text_without_secrets_comes_back_whole():
    before = "naïve \ud83d 日本語\r\n" * 20_000
    assert Texts.of(before, "short").masked() == (before, "short")


def test_a_huge_text_is_not_kept():
    assert Texts.of("a" * MOST_CHARACTERS, "b") is None


def test_labels_and_titles_are_masked_before_they_are_cut():
    text = f"{'word ' * 37}{TOKEN}"
    call = Item(Kind.CALL, json.dumps({"password": "Tr0ub4dor-x", "command": text[15:]}), "1", "run")
    for line in (title_of([Item(Kind.USER, text)]), label_of(call)):
        assert "word" in line and "ghp_" not in line and "Tr0ub" not in line


@pytest.mark.parametrize("shown", [3, 7, 12, 30])
def test_a_secret_that_a_pointer_cuts_off_is_masked(shown):
    opening = '{"command": "'.ljust(160 - shown - 1, "x") + " "
    call = Item(Kind.CALL, f'{opening}{TOKEN}"}}', "1", "run")
    items = [call, Item(Kind.RESULT, "lines", "1"), Item(Kind.CALL, "{}", "2", "run"), Item(Kind.RESULT, "lines", "2")]
    edit = Edit(Cause.REDUCTION, f"[result of run {call.text[:160]}…]", sources=(1,))
    assert (
        shortening(items, 3, edit, calls_of(items, range(len(items)))).texts.masked()[1]
        == f"[result of run {opening}[redacted]…]"
    )
