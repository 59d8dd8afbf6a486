import gzip
import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.adapters.logs.records import chat, claude, codex, entry, prompts, read, replies, said, use
from trimtab.adapters.logs import base
from trimtab.adapters.logs.base import LogError, Source, seconds
from trimtab.adapters.logs.sources import FORMATS, read_log

MESSAGES = chat("héllo\u2028世界", "ONE", "two", "TWO")
PROMPTS = ["héllo\u2028世界", "héllo\u2028世界 ONE two"]
LINES = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in MESSAGES)


def read_bytes(folder, data):
    (folder / "log").write_bytes(data)
    return read_log(Source(folder / "log"))


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
        zstandard.compress(LINES.encode()),
        json.dumps(MESSAGES, indent=2).encode(),
        json.dumps([{"messages": MESSAGES}]).encode(),
        json.dumps([MESSAGES]).encode(),
        "\n".join(json.dumps(message, indent=2) for message in MESSAGES).encode(),
    ],
)
def test_every_way_of_saving_gives_the_same_requests(tmp_path, data):
    log = read_bytes(tmp_path, data)
    assert (prompts(log), log.skipped) == (PROMPTS, 0)


def test_torn_and_unknown_lines_are_skipped_and_counted(tmp_path):
    first, *rest = LINES.rstrip().split("\n")
    damaged = "\n".join(['nt": "cut"}', first, '{"role": "user", "cont', "42", '{"other": 1}', *rest, '{"role": "é'])
    log = read_bytes(tmp_path, damaged.encode()[:-1])
    assert (prompts(log), log.skipped) == (PROMPTS, 5)


def test_an_archive_that_is_cut_short_gives_what_it_holds(tmp_path):
    data = gzip.compress((LINES + json.dumps({"role": "user", "content": "x" * 99})).encode(), 0)
    log = read_bytes(tmp_path, data[:-40])
    assert (prompts(log), log.skipped) == (PROMPTS, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(MESSAGES, indent=2).replace('"TWO"', "TWO"), "line 16"),
        ('{"settings": true}', "no Codex, Claude Code"),
        (LINES + "{x\n" * 2_000, "more than 1,000 lines"),
        (json.dumps({"messages": MESSAGES, "times": ["Monday"]}), "Monday"),
        (json.dumps(MESSAGES).replace("assistant", "Assistant", 1), "unknown role 'Assistant'"),
        (json.dumps([{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}]), "Anthropic"),
    ],
)
def test_a_file_that_cannot_be_read_has_its_cause_named(tmp_path, text, cause):
    with pytest.raises(LogError, match=cause):
        read_bytes(tmp_path, text.encode())


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "LARGEST_BYTES", 1_000)
    with pytest.raises(LogError, match="more than"):
        read_bytes(tmp_path, gzip.compress(b" " * 2_000))


def test_a_request_log_is_one_conversation_with_each_request_once(tmp_path):
    def request(count, moment):
        return {"timestamp": moment, "request": {"messages": MESSAGES[:count]}}

    answered = request(3, 900) | {"response": {"choices": [{"message": MESSAGES[3]}]}}
    log = read(tmp_path, [request(1, 100), request(3, 900), request(3, 900), answered])
    assert prompts(log) == PROMPTS
    assert [message.parent.time for message in log.messages if message.reply] == [100, 900]


def test_equal_conversations_in_one_file_are_separate_runs(tmp_path):
    assert prompts(read(tmp_path, [{"messages": MESSAGES}] * 2)) == PROMPTS * 2


@pytest.mark.parametrize("moment", [1772359200, 1772359200000, "2026-03-01T10:00:00Z", "2026-03-01 11:00:00+01:00"])
def test_times_in_every_usual_form(moment):
    assert seconds(moment) == 1772359200


SOUND = [
    said("assistant", "ONE"),
    claude("a", None, "assistant", use("x"), usage={"input_tokens": 1}, timestamp=1),
    entry("1", None, "assistant", [{"type": "toolCall", "id": "c", "name": "exec"}], usage={"input": 1}),
    {"model": "m", "messages": MESSAGES, "tools": [], "times": [1]},
]


def damaged(value):
    odd = st.sampled_from([None, 7, "x", [], [None], {}, {"type": []}, float("inf")])
    if isinstance(value, dict):
        return odd | st.one_of(damaged(inner).map(lambda new, at=at: value | {at: new}) for at, inner in value.items())
    return odd | damaged(value[0]).map(lambda new: [new]) if isinstance(value, list) and value else odd


@pytest.mark.parametrize(("kind", "record"), list(zip(FORMATS, SOUND, strict=True)))
@given(data=st.data())
def test_a_field_of_the_wrong_type_costs_at_most_its_record(kind, record, data):
    log = kind()
    log.read([data.draw(damaged(record)), record])
    assert log.skipped <= 1


@pytest.mark.parametrize("figure", [900, 900.0, "900"])
def test_usage_is_read_however_its_numbers_are_written(tmp_path, figure):
    count = codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": figure}})
    logs = [
        [claude("u", None, "user", "a"), claude("a", "u", "assistant", "b", usage={"input_tokens": figure})],
        [said("user", "a"), said("assistant", "b"), count],
        [entry("1", None, "user", "a"), entry("2", "1", "assistant", "b", usage={"input": figure})],
        [{"messages": chat("a", "b"), "response": {"usage": {"prompt_tokens": figure}}}],
    ]
    assert [replies(read(tmp_path, records))[0].usage.prompt for records in logs] == [900] * 4


def logged(history, answer):
    return {"request": {"messages": history}, "response": {"choices": [{"message": chat("", answer)[1]}]}}


def test_a_request_log_stays_one_conversation_where_the_client_rewords_each_reply(tmp_path):
    history = chat("a", "A", "b", "B", "c", "C", "d")
    log = read(tmp_path, [logged(history[:count], f"reply {count}") for count in (1, 3, 5, 7)])
    assert prompts(log) == ["a", "a reply 1 b", "a reply 1 b reply 3 c", "a reply 1 b reply 3 c reply 5 d"]


def test_a_request_with_its_response_is_one_request_whatever_the_client_did_to_its_history(tmp_path):
    log = read(tmp_path, [logged(chat("a", "A", "b"), "B"), logged(chat("b", "B", "c"), "C")])
    assert prompts(log) == ["a A b", "b B c"]


def test_a_request_whose_response_was_not_logged_counts_once_a_later_one_shows_its_reply(tmp_path):
    assert prompts(read(tmp_path, [{"request": {"messages": MESSAGES[:1]}}, logged(MESSAGES[:3], "TWO")])) == PROMPTS
