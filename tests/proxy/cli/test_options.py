import click
import pytest
from click.testing import CliRunner

from trimtab.proxy.cli.options import given_flags, with_settings


@pytest.mark.parametrize(
    ("typed", "file", "shown"),
    [([], "", "False {}"), ([], "keep_warm = true", "True {}"), (["--keep-warm"], "", "True {'keep_warm': 'true'}")],
)
def test_a_switch_is_handed_on_as_text_and_its_absence_leaves_the_file_alone(tmp_path, typed, file, shown):
    @click.command()
    @with_settings("keep_warm")
    def command(settings):
        click.echo(f"{settings.keep_warm} {given_flags()}")

    (tmp_path / "trimtab.toml").write_text(file)
    assert CliRunner().invoke(command, [*typed, "--state-dir", str(tmp_path)]).output.strip() == shown
