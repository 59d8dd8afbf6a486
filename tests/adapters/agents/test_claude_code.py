import json
import subprocess
from pathlib import Path

import pytest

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
    flag, file, *rest = launch.invocation(URL, tmp_path, None).arguments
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


@pytest.mark.parametrize("place", ["mkdir inner", "git worktree add -q inner"])
def test_a_repositorys_local_settings_hold_in_its_subfolders_and_worktrees(monkeypatch, place):
    set_project_address("https://project.example")
    commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m start"
    subprocess.run(f"git init -q && {commit} && {place}", shell=True, check=True)
    monkeypatch.chdir("inner")
    assert ClaudeCode({}).launch([]).provider.base_url == "https://project.example"
    assert len(list(ClaudeCode({}).problems({}, URL, ANTHROPIC))) == 1
