import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.adapters.editing.config_file import Changes, ConfigFile
from trimtab.adapters.editing.json_syntax import JsonSyntax, parse_json5
from trimtab.adapters.editing.toml_syntax import TomlSyntax
from trimtab.adapters.files import ConfigError
from trimtab.adapters.nested import merged

JSON5 = JsonSyntax(parse_json5)
URL = "http://127.0.0.1:8746/via/x"
SET_URL = Changes({("env", "URL"): URL}, {URL: "https://provider.example"})


def document(text, syntax=JSON5):
    return ConfigFile(Path("config"), syntax, text)


def as_saved(text, form):
    return {
        "plain": text,
        "windows": "\ufeff" + text.replace("\n", "\r\n"),
        "mixed": text.replace("\n", "\r\n", 1),
        "unterminated": text.rstrip("\n"),
    }[form]


@pytest.mark.parametrize("form", ["plain", "windows", "mixed", "unterminated"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}\n",
        "{ // nothing yet\n}\n",
        '{"a":1,"env":{"URL":"old"}}\n',
        "// 設定\n{\n\tenv: {\n\t\tA: 'it\\'s // no comment }' // é\n\t},\n}\n",
        "{\n  env: { A: 1, /* URL: 2 } */ },\n  b: [1, {c: .5}, +Infinity,]\n}\n// end\n",
        '{\n  env: {URL: "first"},\n  "\\u0065nv": {URL: "second"}\n}\n',
        "{ a: 1\n, b: 2 // last\n}\n",
    ],
)
def test_json5_changes_one_value_and_comes_back_byte_for_byte(text, form):
    before = document(as_saved(text, form))
    after, undo = before.changed(SET_URL)
    assert after.load() == merged(before.load(), {"env": {"URL": URL}})
    assert after.restored(undo) == before
    if form == "windows" and text:
        assert after.text.startswith("\ufeff")
        assert "\n" not in after.text.replace("\r\n", "")
    edited = document(after.text + "\n// mine")
    assert edited.restored(undo).load() == before.load()
    assert edited.restored(undo).text.endswith("// mine")


def test_an_added_member_follows_the_layout_and_leaves_comments_where_they_were():
    after, undo = document("{\n    a: 1 // one\n}\n").changed(SET_URL)
    assert after.text == f'{{\n    a: 1, // one\n    "env": {{\n      "URL": "{URL}"\n    }}\n}}\n'
    assert document(after.text.replace("a: 1", "a: 2")).restored(undo).text == "{\n    a: 2 // one\n}\n"


values = st.recursive(
    st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from("abc"), values), st.sampled_from("abc"), values, st.sampled_from([None, 0, 4]))
def test_strict_json_stays_strict(config, key, value, indent):
    syntax = JsonSyntax()
    text = json.dumps(config, indent=indent, ensure_ascii=False)
    assert json.loads(syntax.assign(text, (key,), value)) == {**config, key: value}
    assert json.loads(syntax.remove(text, (key,))) == {name: config[name] for name in config if name != key}


def test_undoing_keeps_a_value_that_the_user_has_replaced():
    after, undo = document('{env: {URL: "old"}}').changed(SET_URL)
    assert document(after.text.replace(URL, "theirs")).restored(undo).load() == {"env": {"URL": "theirs"}}


def test_undoing_keeps_what_the_user_put_beside_ours_and_leaves_no_copy_of_our_address():
    after, undo = document("{}").changed(SET_URL)
    edited = document(after.text.replace('"URL"', f'"COPY": "{URL}", "URL"'))
    assert edited.restored(undo).load() == {"env": {"COPY": "https://provider.example"}}


def test_a_file_that_we_made_is_removed_unless_it_was_edited():
    after, undo = document(None).changed(SET_URL)
    assert after.restored(undo).text is None
    assert document(after.text.replace("{", '{"a": 1,', 1)).restored(undo).load() == {"a": 1}


def test_the_undo_record_holds_no_key():
    changes = Changes({("copy",): {"apiKey": "sk-secret"}, ("url",): URL})
    _, undo = document('{url: "old", apiKey: "sk-secret"}').changed(changes)
    assert "sk-secret" not in repr(undo)


def test_a_new_toml_key_does_not_come_between_a_table_and_its_comment():
    before = document("#:schema s.json\n# about tools\n[tools]\na = 1\n", TomlSyntax())
    after, undo = before.changed(Changes({("url",): URL}))
    assert after.text == f'#:schema s.json\nurl = "{URL}"\n# about tools\n[tools]\na = 1\n'
    assert document(after.text + "b = 2\n", TomlSyntax()).restored(undo).text == before.text + "b = 2\n"


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (TomlSyntax(), "a = 1\r\n\r\nb = \r\n"),
        (JSON5, "{\n a: 1,\n b: }\n"),
        (JsonSyntax(), '{\n "a": 1,\n // no\n "b": 2}'),
    ],
)
def test_a_parse_error_names_the_file_and_the_line(syntax, text):
    with pytest.raises(ConfigError, match=r"config: .*line 3"):
        document(text, syntax).changed(SET_URL)


def test_a_value_of_another_kind_is_not_overwritten():
    with pytest.raises(ConfigError, match="line 2: env is no table"):
        document("{\n env: [1] }").changed(SET_URL)


def test_the_text_is_not_parsed_again_for_each_value():
    parsed = []
    syntax = JsonSyntax(lambda text: parsed.append(text) or json.loads(text))
    after, undo = document("{}", syntax).changed(Changes({("models", str(n)): {"id": n} for n in range(50)}))
    assert json.loads(document(after.text + "\n", syntax).restored(undo).text) == {}
    assert len(parsed) == 4


def test_an_edit_that_would_touch_another_key_is_refused():
    class Careless(JsonSyntax):
        def assign(self, text, path, value):
            return super().assign(text.replace("1", "2"), path, value)

    with pytest.raises(ConfigError, match="layout"):
        document('{"a": 1}', Careless()).changed(SET_URL)
