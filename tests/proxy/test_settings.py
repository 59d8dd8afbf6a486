from pathlib import Path

import pytest
from click.testing import CliRunner

from trimtab.proxy.cli import main
from trimtab.proxy.settings import SettingsError, load_settings


@pytest.fixture
def load(tmp_path):
    def with_file(content, **flags):
        (tmp_path / "trimtab.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(state_dir=tmp_path, **flags)

    return with_file


def test_flags_beat_variables_which_beat_the_file_value_by_value(load, monkeypatch):
    monkeypatch.setenv("TRIMTAB_PORT", "2")
    monkeypatch.setenv("TRIMTAB_MODE", "aggressive")
    monkeypatch.setenv("TRIMTAB_RETENTION__LEDGER_DAYS", "7")
    monkeypatch.setenv("TRIMTAB_WORKERS", "")

    settings = load(
        'port = 1\nmode = "conservative"\nworkers = 4\n[retention]\nledger_days = 1\nledger_rows = 9', port="3"
    )

    assert (settings.port, settings.mode, settings.workers) == (3, "aggressive", 4)
    assert (settings.retention.ledger_days, settings.retention.ledger_rows) == (7, 9)


def test_a_reload_reads_the_file_again_under_the_same_flags(load):
    settings = load("port = 1\nworkers = 1", port=3)
    settings.file.write_text("port = 2\nworkers = 2")

    assert (settings.reloaded().port, settings.reloaded().workers) == (3, 2)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load('\ufeffuser = "Zoë"\r\n\r\n[keep]\r\nsteps = 9\r\n') == load('user = "Zoë"\n[keep]\nsteps = 9')


def test_a_home_folder_is_expanded(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))

    assert load_settings(state_dir="~/state").state_dir == Path.home() / "state"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prot = 1", "unknown setting 'prot'"),
        ("[keep]\nstep = 1", "unknown setting 'keep.step'"),
        ("_env_prefix = 'X'", "unknown setting '_env_prefix'"),
        ("port = 70000", "setting 'port': .* 65535"),
        ('mode = "fast"', "setting 'mode': .*'conservative', 'normal' or 'aggressive'"),
        ('upstream = "api.example/v1"', "setting 'upstream': .*URL"),
        ("mode = normal", r"trimtab.toml: .*line 1"),
        ('user = "Zoë"'.encode("utf-16"), "save it as UTF-8"),
        ('upstream_key_variable = "MY_KEY"', "also set 'upstream'"),
        ('upstream = "http://a.example"\nmessages_upstream_key_variable = "MY_KEY"', "also set 'messages_upstream'"),
        ("[retention]\nconversation_days = 0", "setting 'retention.conversation_days'"),
    ],
)
def test_a_wrong_file_is_explained(load, content, message):
    with pytest.raises(SettingsError, match=message):
        load(content)


@pytest.mark.parametrize(
    "content",
    [
        'database = "mysql://me:hunter2@db"',
        'upstream_key_variable = "sk-hunter2"',
        'memory.embedding_key_variable = "sk-hunter2"',
        'memory.qdrant_key_variable = "hunter2"',
    ],
)
def test_a_message_quotes_no_secret(load, content):
    with pytest.raises(SettingsError, match=f"setting '{content.split()[0]}'") as caught:
        load(content)

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("TRIMTAB_UPSTRAEM", "x", "unknown setting 'upstraem' in the variable TRIMTAB_UPSTRAEM"),
        ("TRIMTAB_KEEP__STEP", "1", "unknown setting 'keep.step'"),
        ("TRIMTAB_WORKERS", "many", "setting 'workers'"),
        ("TRIMTAB_ROUTES", "{broken", "routes"),
        ("TRIMTAB_CONFIG", "absent.toml", "cannot read absent.toml"),
    ],
)
def test_a_wrong_variable_ends_a_command_with_a_message(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)

    result = CliRunner().invoke(main, ["report"])

    assert result.exit_code == 1
    assert message in result.output


def test_hosts_in_a_variable_are_separated_by_commas(monkeypatch):
    monkeypatch.setenv("TRIMTAB_ALLOWED_HOSTS", "a.example, B.example:8746")

    assert load_settings().allowed_hosts == ["a.example", "b.example"]


def test_a_misspelt_breakpoint_field_is_refused():
    with pytest.raises(SettingsError, match=r"models\.mine\.marks.*cache_control"):
        load_settings(models={"mine": {"marks": "cache-control"}})
