import pytest

from trimtab.proxy.settings import SettingsError
from trimtab.proxy.settings_file import edit_settings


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
