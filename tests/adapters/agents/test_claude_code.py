import json
from pathlib import Path

import pytest

from tests.adapters.agents.records import claude, prompts, read, replies, result, use
from trimtab.adapters.agents.base import ANTHROPIC
from trimtab.adapters.agents.claude_code import BASE_URL, ClaudeCode
from trimtab.adapters.files import ConfigError

URL = "http://127.0.0.1:8746/via/claude-code"


def set_project_address(address):
    Path(".claude").mkdir()
    Path(".claude/settings.local.json").write_text(json.dumps({"env": {BASE_URL: address}}))


def test_the_config_folder_variable_is_honoured(home):
    assert ClaudeCode({"CLAUDE_CONFIG_DIR": str(home / "c")}).config_file == home / "c" / "settings.json"


def test_settings_win_over_the_shell():
    shell = ClaudeCode({BASE_URL: "https://shell.example"})
    assert ClaudeCode({}).provider({}).base_url == ANTHROPIC
    assert shell.provider({}).base_url == "https://shell.example"
    assert shell.provider({"env": {BASE_URL: "https://file.example"}}).base_url == "https://file.example"


def test_cloud_providers_are_refused():
    with pytest.raises(ConfigError, match="CLAUDE_CODE_USE_BEDROCK"):
        ClaudeCode({}).provider({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}})


def test_a_run_keeps_the_given_settings_and_takes_the_projects_address_as_upstream(tmp_path):
    set_project_address("https://project.example")
    launch = ClaudeCode({}).launch(["-p", "hi", "--settings", '{"env": {"ANTHROPIC_API_KEY": "k"}}'])
    flag, file, *rest = launch.arguments(URL, tmp_path)
    assert launch.provider.base_url == "https://project.example"
    assert (flag, rest) == ("--settings", ["-p", "hi"])
    assert json.loads(Path(file).read_text()) == {"env": {"ANTHROPIC_API_KEY": "k", BASE_URL: URL}}
    assert ClaudeCode({}).launch(["--setting-sources", "user"]).provider.base_url == ANTHROPIC


def test_project_settings_that_defeat_the_install_are_reported():
    assert not list(ClaudeCode({}).problems({}, URL, ANTHROPIC))
    set_project_address("https://project.example")
    (problem,) = ClaudeCode({}).problems({}, URL, ANTHROPIC)
    assert "settings.local.json" in problem.description


def test_a_shell_variable_that_the_install_now_hides_is_reported():
    agent = ClaudeCode({BASE_URL: "https://other.example"})
    assert not list(agent.problems({}, URL, "https://other.example/"))
    (problem,) = agent.problems({}, URL, ANTHROPIC)
    assert "--upstream" in problem.fix


OPENING = [claude("u1", None, "user", "one"), claude("a1", "u1", "assistant", "ONE")]
SECOND = [claude("u2", "a1", "user", "two"), claude("a2", "u2", "assistant", "TWO")]


@pytest.mark.parametrize(
    "links",
    [
        [("x", "t"), ("y", "x"), ("X", "x"), ("Y", "y")],
        [("x", "t"), ("X", "x"), ("y", "X"), ("Y", "y")],
    ],
    ids=["results on two branches", "results between the blocks"],
)
def test_a_split_reply_is_one_request_and_keeps_all_its_results(tmp_path, links):
    thinking = [{"type": "thinking", "thinking": "", "signature": "s"}]
    records = [claude("u", None, "user", "go"), claude("t", "u", "assistant", thinking, "m")]
    for name, parent in links:
        role, content = ("assistant", use(name)) if name.islower() else ("user", result(name.lower()))
        records.append(claude(name, parent, role, content, "m"))
    log = read(tmp_path, [*records, claude("end", "Y", "assistant", "done")])
    assert prompts(log) == ["go", "go reasoning x y X Y"]
    assert replies(log)[0].items[0].signed


def test_a_rewind_is_a_branch(tmp_path):
    rewound = [claude("u3", "a1", "user", "three"), claude("a3", "u3", "assistant", "THREE")]
    assert prompts(read(tmp_path, OPENING + SECOND + rewound)) == ["one", "one ONE two", "one ONE three"]


def test_a_side_chain_has_its_own_history_and_a_lost_parent_is_bridged_within_a_chain(tmp_path):
    side = [
        claude("s1", None, "user", "look", isSidechain=True),
        claude("s2", "s1", "assistant", "x", isSidechain=True),
    ]
    orphan = [claude("u2", "torn", "user", "two"), SECOND[1]]
    assert prompts(read(tmp_path, OPENING + side + orphan)) == ["one", "look", "one ONE two"]


@pytest.mark.parametrize(
    ("metadata", "parent", "expected"),
    [
        ({}, "s", "summary three"),
        ({"preservedSegment": {"headUuid": "u2", "tailUuid": "a2", "anchorUuid": "s"}}, "a2", "summary two TWO three"),
        ({"preservedMessages": {"uuids": ["u2", "a2"], "anchorUuid": "s"}}, "s", "summary two TWO three"),
    ],
)
def test_a_compaction_replaces_the_history(tmp_path, metadata, parent, expected):
    boundary = claude("b", None, "system", subtype="compact_boundary", logicalParentUuid="a2", compactMetadata=metadata)
    summary = claude("s", "b", "user", "summary", isCompactSummary=True)
    after = [claude("u3", parent, "user", "three"), claude("a3", "u3", "assistant", "THREE")]
    assert prompts(read(tmp_path, [*OPENING, *SECOND, boundary, summary, *after])) == ["one", "one ONE two", expected]


def test_errors_progress_and_repeated_records_are_no_requests(tmp_path):
    noise = [
        claude("u2", "a1", "user", "two"),
        claude("e", "u2", "assistant", "API Error", isApiErrorMessage=True),
        claude("q", "e", "progress"),
        claude("p", "q", "from-the-future"),
        claude("r", "p", "attachment", rendered=[{"content": "reminder"}], renderedRole="system"),
        claude("a2", "r", "assistant", "TWO"),
        {"type": "last-prompt"},
        {"type": "from-the-future"},
    ]
    log = read(tmp_path, OPENING + OPENING + noise)
    assert prompts(log) == ["one", "one ONE two reminder"]
    assert log.skipped == 2


def test_the_recorded_head_usage_and_cache_lifetime_are_read(tmp_path):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 500, "output_tokens": 7}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 500}
    records = [
        OPENING[0],
        {"type": "api-request-shape", "shapeHash": "h", "shape": {"system": "Be brief.", "tools": [{"name": "Bash"}]}},
        {"type": "api-request", "id": "r", "shapeHash": "h"},
        claude("a1", "u1", "assistant", "ONE", usage=usage, requestRef="r"),
    ]
    (reply,) = replies(read(tmp_path, records))
    assert (reply.prompt_tokens, reply.output_tokens, reply.setup.cache_lifetime) == (543, 7, 3600)
    assert reply.setup.system[0].text == "Be brief."
    assert "Bash" in reply.setup.tools.text
