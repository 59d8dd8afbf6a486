import csv
import io
import json
import time
from contextlib import closing
from datetime import datetime

import pytest
from click.testing import CliRunner

from tests.support.agent import Agent
from tests.support.wire import Say
from trimtab.adapters.store.database import Database
from trimtab.adapters.store.keys import Keys
from trimtab.adapters.store.ledger import Ledger, Row
from trimtab.adapters.store.queries.totals import Money, Totals
from trimtab.adapters.store.runs import Runs
from trimtab.proxy.cli import main
from trimtab.proxy.reports import summary_line


@pytest.fixture
def store(tmp_path):
    with closing(Database(tmp_path)) as database:
        yield database


@pytest.fixture
def report(tmp_path):
    def run(*flags, code=0):
        result = CliRunner().invoke(main, ["report", "--state-dir", str(tmp_path), *flags])
        assert result.exit_code == code and not isinstance(result.exception, Exception), result.output
        if code or not {"--json", "--csv"} & set(flags):
            return " ".join(result.output.split())
        return json.loads(result.stdout) if "--json" in flags else list(csv.DictReader(io.StringIO(result.stdout)))

    return run


def row(when=None, **fields):
    """It cost $3, and would have cost $4."""
    moment = datetime.fromisoformat(when).timestamp() if when else time.time()
    usual = {"model": "m", "conversation": "c", "measured": True, "cached": 0, "price": 1.0, "mode": "normal"}
    return Row(moment, **usual | {"cost": 3e6, "direct_cost": 4e6} | fields)


def test_a_bare_date_is_included_at_both_ends(store, report):
    times = ("2026-02-28 23:59:59", "2026-03-01 00:00", "2026-03-31 23:59:59", "2026-04-01 00:00")
    Ledger(store).append([row(when) for when in times])
    for flags, requests in [
        (("--since", "2026-03-01", "--until", "2026-03-31"), 2),
        (("--since", "2026-03", "--until", "2026-03"), 2),
        (("--since", "2026-03-31", "--until", "2026-03-31"), 1),
        (("--until", "2026-04-01 00:00"), 3),
        (("--until", "2026-03-31", "--days", "7"), 1),
        (("--since", "2026-03-02", "--days", "inf"), 2),
        (("--until", "1970-01-01 00:00Z"), 0),
    ]:
        assert report("--json", *flags)["requests"] == requests, flags


def test_filters_combine_with_groups_and_formats(store, report):
    rows = [row(tenant=tenant, run_id=run, user=user) for tenant in "ab" for run in "12" for user in ("ann", "")]
    Ledger(store).append([*rows, row("2020-01-01", tenant="a", run_id="1")])
    flags = ("--tenant", "a", "--run", "1", "--days", "1")
    found = report("--by", "user", "--json", *flags)
    assert [(group["name"], group["spent"]["dollars"]) for group in found["groups"]] == [("", 3), ("ann", 3)]
    assert found["total"]["estimated_saved"] == report("--json", *flags)["estimated_saved"]
    assert [line["spent_dollars"] for line in report("--by", "user", "--csv", *flags)] == ["3.0", "3.0"]
    assert [line["estimated_saved_dollars"] for line in report("--csv", *flags)] == ["2.0"]
    assert "(none) 1 $3.00 $1.00 25% ann 1 $3.00 $1.00 25% Total 2 $6.00" in report("--by", "user", *flags)


def test_a_long_table_still_adds_up(store, report):
    Ledger(store).append([row(label=f"job-{n}") for n in range(60)])
    assert "10 more 10 $30.00 $10.00 25% Total 60 $180.00" in report("--by", "label")


def test_an_unknown_tenant_is_an_error_and_an_idle_one_is_not(store, report):
    Keys(store).add("idle")
    Ledger(store).append([row(tenant="keyless")])
    assert "no tenant named 'idel'" in report("--tenant", "idel", "--json", code=1)
    assert report("--tenant", "idle") == report("--tenant", "idle", "--by", "day") == "No requests match."
    assert report("--tenant", "idle", "--by", "day", "--csv") == []
    assert report("--tenant", "keyless", "--json")["requests"] == 1


@pytest.mark.parametrize(
    "flags",
    ["--json --csv", "--by user --compare", "--since 2026-02 --until 2026-01", "--since soon", "--days nan", "--by x"],
)
def test_flags_that_make_no_sense_are_refused(report, flags):
    assert flags.split()[0] in report(*flags.split(), code=2)


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1", "@A1", " =A1", "007", "1e5", "3-4", "1234567890123456")),
        ("a;=1", "a;'=1"),
        ("\t=1\r\n", "?=1??"),
        *((text, text) for text in ('a,"b"', "nightly-2", "42", "日本語")),
    ],
)
def test_users_text_stays_text_in_a_spreadsheet(store, report, label, cell):
    Ledger(store).append([row(label=label, user=label, cost=5e6)])
    [line] = report("--by", "label", "--csv")
    assert (line["label"], line["estimated_saved_dollars"]) == (cell, "-1.0")
    assert report("--by", "conversation", "--csv")[0]["user"] == cell
    assert report("--by", "label", "--json")["groups"][0]["name"] == label


def test_users_text_stays_text_in_a_terminal(store, report):
    text = "[red]\x1b]0;title\x07\u202e"
    Ledger(store).append([row(model=text, user=text, miss=text, price=None)])
    for flags in ((), ("--by", "model"), ("--by", "conversation")):
        assert "[red]?]0;title??" in report(*flags) and "\x07" not in report(*flags)


def test_dollars_and_tokens_have_columns_of_their_own(store, report):
    Ledger(store).append([row(), row(model="local", price=None, cost=50, direct_cost=100)])
    assert "Total 2 $3.00 $1.00 25% 50 50 50%" in report("--by", "tenant")


def test_a_price_in_the_settings_file_reaches_earlier_rows(store, report, tmp_path):
    Ledger(store).append([row(price=None)])
    (tmp_path / "trimtab.toml").write_text("[models.m]\ndollars = 2\n")
    assert report("--json")["spent"] == {"dollars": 6, "unpriced_tokens": 0}


def test_traffic_that_was_left_alone_does_not_lower_the_share_saved(store, report):
    alone = {"mode": "off", "cost": 40e6, "direct_cost": 40e6}
    Ledger(store).append([row(), row(conversation="h", arm="holdout", **alone), row(conversation="o", **alone)])
    page = report()
    assert "saved $1.00 (25% of what it worked on)" in page and "1 request held out, 1 request off: $80.00" in page
    assert "Why under" not in page
    assert "Total 3 $83.00 $1.00 25%" in report("--by", "model")


def test_the_report_says_what_the_estimate_assumed_and_why_little_was_saved(store, report):
    refetch = {"refetches": 2, "savings": {"refetch": -2e6, "keep_last": 3e6}}
    rows = [row(assumed_threshold=167_000, direct_compactions=1, **refetch), row(conversation="brief", cost=4e6)]
    Ledger(store).append(rows)
    page = report()
    for words in ("compacts at 167,000 tokens", "compacts_at", "1 compaction", "2 calls for omitted text, $2.00"):
        assert words in page
    line = summary_line(Totals(1, spent=Money(3), estimated_direct=Money(4), assumed_thresholds=[167_000]))
    assert line.endswith("saved $1.00 (25%), or less if the agent compacts sooner than assumed")
    assert "too short 1 conversation, $4.00. Nothing" in page
    groups = report("--by", "conversation", "--json")["groups"]
    assert [(group["name"], group["why_little"]) for group in groups] == [("brief", ["too_short"]), ("c", [])]


def test_the_arms_are_compared_in_each_format(store, report):
    assert "--holdout" in report("--compare")
    rows = []
    for n in range(80):
        arm, cost = ("holdout", 4e6) if n % 2 else ("gateway", 3e6)
        rows.append(row(conversation=f"c{n}", unit=f"u{n}", run_id=f"r{n}", arm=arm, holdout=0.5, cost=cost))
        Runs(store).finish(f"r{n}", "", int(n < 8 and arm == "gateway"))
    Ledger(store).append(rows)
    page = report("--compare")
    assert "cut the bill by 25%" in page and "36 of 40 40 of 40" in page and "Pass rate 90.0% 100.0% -10.0 pt" in page
    assert report("--compare", "--json")["cost"]["value"] == float(report("--compare", "--csv")[0]["value"]) == -0.25
    assert "too little data" in report("--compare", "--run", "r1")


def test_real_traffic_is_grouped_compared_and_repriced(start, upstream, report, tmp_path):
    gateway = start(state_dir=tmp_path, holdout=0.5, mode="conservative")
    padded = json.dumps([{"line": line, "total": line * 31} for line in range(40)], indent=8)
    for number in range(12):
        agent = Agent(gateway, upstream, "chat", model="local").user("Go.")
        agent.headers |= {"x-trimtab-run": f"job-{number}", "x-trimtab-label": "ab"[number % 2]}
        agent.send(Say(calls=[("shell", {"command": "make"})]))
        agent.results(padded).send()
    rows = gateway.rows(24)
    assert [group["requests"] for group in report("--by", "label", "--json")["groups"]] == [12, 12]
    for name, arm in report("--compare", "--json")["arms"].items():
        own = [row for row in rows if row.arm == name]
        assert (arm["units"], arm["conversations"], arm["user_messages"]) == (len(own) / 2,) * 3
        assert arm["spent"]["unpriced_tokens"] == pytest.approx(sum(row.cost for row in own))

    (tmp_path / "trimtab.toml").write_text("[models.local]\ndollars = 2\nread = 0.5\noutput = 3\n")
    totals = report("--json")
    tokens, saved = totals["tokens"], totals["estimated_saved"]["dollars"]
    bill = tokens["uncached"] + tokens["written"] + tokens["cached"] * 0.5 + tokens["output"] * 3
    assert totals["spent"]["dollars"] == pytest.approx(bill * 2 / 1e6)
    assert sum(one["dollars"] for one in totals["savings"].values()) == pytest.approx(saved)
