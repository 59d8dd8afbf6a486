import re
from pathlib import Path

import pytest

from tests.support.upstream import Raw
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.store.database import Database
from trimtab.proxy.configuration import Configuration, announce_mode
from trimtab.proxy.reloading import RELOADED
from trimtab.proxy.routing import upstream_for
from trimtab.proxy.settings import Settings, load_settings
from trimtab.proxy.settings_file import edit_settings

ROUTE = '[routes.mine]\nupstream = "http://route.example/"\n'
GOOD = f'# Ours\nupstream = "http://chat.example/"\nmessages_upstream = "http://inhouse.example/"\n{ROUTE}'
# For each setting, a value other than its default.
OTHER = {
    "keep_warm": "true",
    "holdout": "0.2",
    **dict.fromkeys(["upstream", "messages_upstream"], '"http://other.example"'),
    **dict.fromkeys(["upstream_key_variable", "messages_upstream_key_variable"], '"MY_KEY"'),
    **dict.fromkeys(["host", "state_dir", "user", "project", "run_id", "label", "allowed_hosts"], '"other"'),
    **dict.fromkeys(["port", "workers", "keys_grace", "connect_timeout", "idle_timeout", "deadline"], "77"),
    **dict.fromkeys(["max_body_bytes", "max_recalls", "max_context", "compacts_at"], "77777"),
    **dict.fromkeys(["keep", "eviction", "prose"], "{enabled = true}"),
    "stabilizer": "{enabled = false}",
    "reduction": "{html = {enabled = true}}",
    "routes": '{other = {upstream = "http://other.example"}}',
    "mode": '"aggressive"',
    "database": '"postgresql://other.example/db"',
    "require_keys": "true",
    "retention": "{ledger_days = 4}",
    "tokenizer": '"estimate"',
    "helper": '{base_url = "http://other.example", model = "m"}',
    "memory": "{models = false}",
    "models": "{mine = {dollars = 1}}",
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "trimtab.toml"


@pytest.fixture
def running(tmp_path, file):
    def start(text=GOOD, **flags):
        file.write_text(text)
        return Configuration(load_settings(state_dir=tmp_path, **flags), Database(tmp_path), 1)

    return start


def upstreams(configuration):
    configuration.follow_file()
    return [upstream_for(configuration.settings, dialect) for dialect in DIALECTS.values()]


@pytest.mark.parametrize("text", [None, "", "\ufeff \r\n", "\0" * 40])
def test_a_file_that_is_gone_or_blank_changes_nothing(running, file, text):
    configuration = running(ROUTE)
    before = configuration.settings

    file.unlink() if text is None else file.write_text(text)
    configuration.follow_file()
    assert configuration.settings == before and configuration.rejection

    file.write_text(ROUTE)
    configuration.follow_file()
    assert not configuration.rejection


def test_a_file_that_is_cut_anywhere_sends_nothing_elsewhere(running, file):
    configuration = running()
    before = upstreams(configuration)
    for length in range(len(GOOD) + 1):
        file.write_text(GOOD[:length])
        assert upstreams(configuration) == before, GOOD[:length]


def test_an_upstream_can_be_changed_but_not_removed(running, file):
    configuration = running()
    file.write_text(GOOD.replace("inhouse", "second"))
    changed = upstreams(configuration)
    assert ("http://second.example/", None) in changed

    file.write_text(GOOD.replace("messages_upstream", "# "))
    assert upstreams(configuration) == changed
    assert "'messages_upstream' is gone" in configuration.rejection


def test_a_command_can_remove_the_last_setting(running, file):
    configuration = running(ROUTE)

    edit_settings(file, lambda document: document["routes"].pop("mine"))
    configuration.follow_file()

    assert (configuration.settings.routes, configuration.rejection) == ({}, "")


def test_a_key_variable_that_the_gateway_lacks_is_rejected(running, file):
    configuration = running()
    file.write_text(f'{GOOD}key_variable = "NOT_SET_ANYWHERE"')
    configuration.follow_file()
    assert "NOT_SET_ANYWHERE" in configuration.rejection


def test_a_file_that_moves_the_state_folder_is_still_the_one_followed(tmp_path):
    file = load_settings().file
    file.parent.mkdir(parents=True)
    file.write_text(f"state_dir = '{tmp_path}/elsewhere'")
    assert load_settings().file == file


def test_a_new_worker_has_the_last_good_settings_and_the_switched_mode(running, file, tmp_path):
    first, replacement = running(mode="normal"), running(mode="normal")
    first.join_workers(tmp_path, 1.0)
    file.write_text(GOOD.replace("inhouse", "second"))
    expected = upstreams(first)
    file.unlink()
    announce_mode(Database(tmp_path), "aggressive")

    replacement.join_workers(tmp_path, 1.0)
    replacement.follow_store()

    assert (upstreams(replacement), replacement.mode) == (expected, "aggressive")


def test_a_new_worker_has_a_mode_that_was_edited_after_a_switch(running, file, tmp_path):
    first, replacement = running(), running()
    first.join_workers(tmp_path, 1.0)
    announce_mode(Database(tmp_path), "aggressive")
    for mode in ("aggressive", "normal"):
        file.write_text(f'mode = "{mode}"\n{GOOD}')
        first.follow_file()

    replacement.join_workers(tmp_path, 1.0)
    replacement.follow_store()

    assert replacement.mode == "normal"


def documented():
    text = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    return set(re.findall(r"`(\w+)`", text.partition("A running gateway follows")[2].partition("The rest")[0]))


def test_the_docs_list_what_reloads():
    assert documented() == RELOADED


@pytest.mark.parametrize("name", sorted(Settings.model_fields.keys() - {"config"}))
def test_each_setting_is_followed_or_named_for_a_restart(name, monkeypatch):
    def text(values):
        return "\n".join(f"{key} = {value}" for key, value in values.items())

    monkeypatch.setenv("MY_KEY", "secret")
    values = dict.fromkeys(["upstream", "messages_upstream"], '"http://first.example"')
    file = load_settings().file
    file.parent.mkdir(parents=True)
    file.write_text(text(values))
    before = load_settings()
    configuration = Configuration(before, Database(file.parent), 1)

    file.write_text(text(values | {name: OTHER[name]}))
    configuration.follow_file()

    followed = name in documented()
    assert (configuration.rejection, configuration.needing_restart) == ("", [] if followed else [name])
    assert (getattr(configuration.settings, name) != getattr(before, name)) == followed


@pytest.mark.parametrize("path", ["/v1/models", "/metrics", "/trimtab/"])
@pytest.mark.parametrize("host", ["box.example", "[fd00::1]"])
def test_the_very_next_request_is_admitted_by_the_changed_file(gateway, upstream, path, host):
    upstream.default = Raw([b"{}"])
    for allowed, status in ((host, 200), ("other.example", 403)):
        gateway.services.configuration.settings.file.write_text(f'allowed_hosts = ["{allowed}"]')
        assert gateway.http.get(path, headers={"host": f"{host}:8746"}).status_code == status


def test_the_helper_models_price_follows_the_file(start, upstream):
    services = start(helper={"base_url": upstream.url, "model": "mine"}).services
    services.configuration.settings.file.write_text("models.mine.dollars = 3")
    services.configuration.follow_file()

    assert services.helper_rules.dollars == 3
