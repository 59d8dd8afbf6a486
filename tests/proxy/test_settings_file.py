import os
import tomllib

import pytest

from tests.support.gateway import GatewayProcess
from trimtab.adapters.nested import lookup
from trimtab.proxy.mode_options import tune
from trimtab.proxy.retired import RETIRED
from trimtab.proxy.settings import SettingsError, load_settings
from trimtab.proxy.settings_file import HEADING, edit_settings, migrate_settings


def switch_mode(document):
    document["mode"] = "aggressive"


def test_a_new_file_is_private(tmp_path):
    file = tmp_path / "state" / "trimtab.toml"
    edit_settings(file, switch_mode)
    assert file.read_text() == 'mode = "aggressive"\n'
    assert file.stat().st_mode & 0o777 == 0o600
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_comments_line_ends_and_byte_order_mark_stay(tmp_path, mark, end):
    file = tmp_path / "trimtab.toml"
    file.write_bytes(f"{mark}# настройки{end}port = 9000  # mine{end}".encode())
    edit_settings(file, switch_mode)
    assert file.read_bytes().decode() == f'{mark}# настройки{end}port = 9000  # mine{end}mode = "aggressive"{end}'


def test_a_link_stays_a_link(tmp_path):
    kept = tmp_path / "dotfiles.toml"
    kept.write_text('mode = "normal"\n')
    link = tmp_path / "trimtab.toml"
    link.symlink_to(kept)
    edit_settings(link, switch_mode)
    assert link.is_symlink()
    assert kept.read_text() == 'mode = "aggressive"\n'


@pytest.mark.parametrize("content", [b"port = 1\nmode = \n", b"port = 1\n# caf\xe9\n"])
def test_an_unreadable_file_is_left_alone_and_its_line_named(tmp_path, content):
    file = tmp_path / "trimtab.toml"
    file.write_bytes(content)
    with pytest.raises(SettingsError, match="line 2"):
        edit_settings(file, switch_mode)
    assert file.read_bytes() == content


LAYOUTS = [
    "[keep]\nindex_tokens = 1\n# mine\npatience = 2\nrecall_risk = 0.5\n[eviction]\nphase_steps = 3\n",
    "keep.index_tokens = 1\n# mine\nport = 1\nkeep.patience = 2\nkeep.least_demand = 1\neviction.phase_steps = 3\n",
    "# mine\nkeep = { index_tokens = 1, patience = 2, recall_risk = 0.5 }\neviction = { phase_steps = 3 }\n",
    "# mine\nkeep = {patience = 2,index_tokens = 1,least_demand = 1,steps = 2}\n",
    '# mine\n[ "keep" ]\n\'index_tokens\' = 1\npatience = 2\n"least_name_demand" = 1',
]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_retired_settings_leave_a_file_of_any_layout(tmp_path, caplog, layout, end):
    file = tmp_path / "trimtab.toml"
    file.write_bytes(layout.replace("\n", end).encode())
    file.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(file, 1234, 1234)
    before, settings = file.stat(), load_settings(state_dir=tmp_path)
    migrate_settings(file)
    migrate_settings(file)
    text = file.read_bytes().decode()
    assert not any(lookup(tomllib.loads(text), path) for path in RETIRED)
    assert f"# mine{end}" in text
    assert text.count("\n") == text.count(end)
    assert (file.stat().st_mode, file.stat().st_uid) == (before.st_mode, before.st_uid)
    assert load_settings(state_dir=tmp_path).keep == settings.keep
    assert settings.keep.patience == 2
    (line,) = caplog.messages
    assert "keep.index_tokens" in line


@pytest.mark.parametrize("name", [".".join(path) for path in RETIRED])
def test_a_file_with_only_a_retired_setting_is_not_left_empty(tmp_path, name):
    file = tmp_path / "trimtab.toml"
    file.write_text(f'{name} = "never valid"\n')
    load_settings(state_dir=tmp_path)
    migrate_settings(file)
    assert file.read_text() == HEADING


def test_a_read_only_file_stays_and_works(tmp_path, caplog):
    file = tmp_path / "trimtab.toml"
    file.write_text(LAYOUTS[0])
    file.chmod(0o444)
    migrate_settings(file)
    assert file.read_text() == LAYOUTS[0]
    assert "read-only" in caplog.text
    assert load_settings(state_dir=tmp_path).keep.model_fields_set == {"patience"}


def test_a_file_that_was_not_migrated_can_be_tuned(tmp_path):
    (tmp_path / "trimtab.toml").write_text('keep.index_tokens = "never valid"\n')
    tune(load_settings(state_dir=tmp_path), {"keep.patience": "4"}, [])
    assert load_settings(state_dir=tmp_path).keep.patience == 4


def test_a_service_starts_with_retired_settings_in_its_file_and_variables(tmp_path, upstream, capfd):
    (tmp_path / "trimtab.toml").write_text(LAYOUTS[0])
    variables = {"TRIMTAB_KEEP__LEAST_DEMAND": "never valid", "TRIMTAB_EVICTION": '{"verbatim_tokens": -1}'}
    GatewayProcess(upstream.url, tmp_path, **variables).close()
    assert "index_tokens" not in (tmp_path / "trimtab.toml").read_text()
    (line,) = [line for line in capfd.readouterr().err.splitlines() if "no longer exist" in line]
    assert all(name in line for name in ("keep.index_tokens", "keep.least_demand", "eviction.verbatim_tokens"))
