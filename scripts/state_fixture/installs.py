"""A home folder before and after trimtab was installed into each agent, with placeholders for this machine's paths."""

import json
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from os import environ
from pathlib import Path

from tests.support.gateway import OFFLINE_VARIABLES
from tests.support.released import HOME, files_in, skill_digest, write_files
from tests.support.upstream import Upstream

CODEX = '# Mine.\nmodel_provider = "corp"\n\n[model_providers.corp]\nname = "Corp"\nbase_url = "<URL>/v1"  # ours\n'
CLAUDE_CODE = '{\n  "model": "opus",\n  "env": {"ANTHROPIC_BASE_URL": "<URL>"}\n}\n'
OPENCLAW = """{
  // Mine.
  models: { providers: { mine: { baseUrl: "<URL>/v1", models: [{ id: "m" }] } } },
  agents: { defaults: { model: { primary: "mine/m" } } },
}
"""
CONFIGS = {
    "codex": (".codex/config.toml", CODEX),
    "claude-code": (".claude/settings.json", CLAUDE_CODE),
    "openclaw": (".openclaw/openclaw.json", OPENCLAW),
}


def make(file):
    with tempfile.TemporaryDirectory() as folder, closing(Upstream()) as upstream:
        home = Path(folder).resolve()
        before = {name: text.replace("<URL>", upstream.url) for name, text in CONFIGS.values()}
        write_files(home, before)
        install_all(home, upstream)
        for part in (home / "state").iterdir():
            if part.is_file() and part.name != "trimtab.toml":
                part.unlink()
        after = without_paths(files_in(home), home)
    configs = {agent: name for agent, (name, _) in CONFIGS.items()}
    file.write_text(json.dumps({"configs": configs, "before": before, "after": after}, indent=1, sort_keys=True) + "\n")


def install_all(home, upstream):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    write_files(home, {"state/trimtab.toml": f'port = {port}\nupstream = "{upstream.url}"\n'})
    variables = {name: environ[name] for name in ("PATH", "PYTHONPATH") if name in environ} | OFFLINE_VARIABLES
    variables |= {"HOME": str(home), "LOGNAME": "ada", "TRIMTAB_STATE_DIR": str(home / "state")}

    def trimtab(*arguments):
        subprocess.run([sys.executable, "-m", "trimtab.proxy", *arguments], env=variables, cwd=home, check=True)

    try:
        for agent in CONFIGS:
            trimtab("install", agent, "--no-service")
    finally:
        trimtab("stop")


def without_paths(files, home):
    """A receipt holds the digest of its skill, which names paths, so that digest follows the placeholders."""

    def neutral(text):
        return text.replace(sys.executable, "python").replace(str(home), HOME)

    (skill,) = {text for name, text in files.items() if name.endswith("SKILL.md")}
    old, new = skill_digest(skill), skill_digest(neutral(skill))
    assert sum(old in text for text in files.values()) == len(CONFIGS)
    return {name: neutral(text).replace(old, new) for name, text in files.items()}
