"""Secrets that follow their name: in settings, code, markup, commands and sentences.

`password: swordfish` is a secret and `password: string` is not, so three things decide: the name, the look of the
value, and whether the place is one where a bare word is data.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from trimtab.policies.redaction import values
from trimtab.policies.redaction.names import STEMS, Secrecy, secrecy
from trimtab.policies.redaction.values import Extent

# How much of a value is judged, and how much of the line around it.
JUDGED, AROUND = 200, 80

_LABEL = re.compile(
    rf"""(?:{STEMS})(?P<tail>[a-z0-9_-]{{0,40}}+)(?=(?:\\?["'`]|\*\*?|\]){{0,3}}+(?:
        (?P<paired>(?:</\w{{1,20}}>)?(?:[\s,]|\\n){{1,60}}+(?:<string>|<value>|\\?"?value\\?"?[ ]?[:=][ ]?)
          | (?<=")[ ]\{{(?:[^{{}}]|\{{[^{{}}]{{0,400}}+\}}){{0,400}}?(?<![_.-])default[ ]{{0,40}}+=[ ]{{0,40}}+(?=\\?"))
      | (?P<element>(?:[ ][\w:]{{1,30}}="[^"\n]{{0,200}}"){{0,3}}>\s{{0,40}}+(?:<!\[cdata\[)?(?=[^<]{{1,500}}+</))
      | (?P<assigned>(?:[ ]\([^()\n]{{1,30}}\)|[ ](?:for|of|для|от)(?:[ ][\w.@-]{{1,30}}+){{1,4}})?[ \t]{{0,40}}+
            (?::[ ]?&?[\w\[\]| ]{{1,30}}=(?=[ ]["'])|=>|[:?]=|:-|=(?!=)|:(?!:)|：)
            (?:\*\*|__|</\w{{1,8}}>)?[ \t]{{0,40}}+
            (?:[|>]-?\r?\n[ ]{{1,40}}+|(?<=[:*])\r?\n[ ]{{0,40}}+(?=[a-z]{{1,30}}+\d[\w!@#$%]{{0,60}}+(?:\r?\n|$)))?)
      | (?P<argument>,[ ]?(?=\\?["'])|\((?=\\?["']))
      | (?P<cell>[ ]{{0,40}}+\|[ ]{{1,40}}+)
      | (?P<told>(?:[ ](?:for|of|to|on|at)(?:[ ][\w.@'-]{{1,30}}+){{1,5}}?)?
            (?:(?:[ ](?:is|was)(?:[ ](?:now|still|set[ ]to|changed[ ]to))?|'s|[ ](?:to|ist|es|est|é|[—–-])):?[ ]
              | [是为為は는][:： ]?))
      | (?P<spaced>[ \t])
    ))""",
    re.VERBOSE,
)
# The start of a name, read backwards. The letter of an escaped line break is not part of it.
_HEAD = re.compile(r"(?:(?![nrt]\\)[A-Za-z0-9_-]){0,60}+(?: (?i:ed tom|(?:(?![nrt]\\)[a-z]){2,12}+))?")
_QUOTED = re.compile(
    r"""[bru]?(?:\\"((?:[^\\\n]|\\[^"\n]){1,4000}+)\\"|"{1,3}+((?:[^"\\\n]|\\.){1,4000}+)"|'{1,3}+([^'\n]{1,4000}+)'
      | `([^`\n]{1,4000}+)`|[“‘«「]([^”’»」\n]{1,200}+)[”’»」]|\*\*([^\s*]{1,200}+)\*\*)(?![A-Za-z0-9])""",
    re.VERBOSE,
)
# A comma, semicolon or ampersand ends a value only if another setting follows. Its quote may never close.
_BARE = re.compile(
    r"""(?:\\?["'](?=\w))?
        ((?:[^\s"'`\\,;&<\]，。；、]++|[,;&](?![\w .\[\]-]{1,30}[=:]|[&\s])|<(?!/|br)|\](?!\]>))++)""",
    re.VERBOSE,
)
_IN_CONNECTION_STRING = re.compile(r"""(\w[^\n;"'(=]{1,100});""")
_END_OF_LINE = re.compile(r"[ \t]*(?:$|[\r\n#]|\\[rn])")
_END_OF_CLAUSE = re.compile(r"""[.,;]?(?:$|[\r\n"]|\\n)|[.,;] |[，。]| (?:and|but|so|if|for|on|now|btw|[(—–-])""")
_START_OF_LINE = re.compile(r"(?:^|\n|\\n)(?:\s*\d+[\t→])?([ \t]*)(?:[-*+] ?)?[\w.-]*$")
_PHRASE = re.compile(r"(?: [a-z0-9]{2,20}){2,11}(?=\r?\n|$)")
_LOGIN = re.compile(r"(?i)\b(?:(?:user(?:name)?|login) ?[:=] ?|machine \S+\s+login )\S+[\s,;/]+$")
_TECHNICAL = re.compile(r"\d+[-+][\w-]*|[\d.]+[a-z%]{0,5}|[A-Z]+-\d+|(?i:base64\S*|oauth2|argon2\w*|sha-?\d+)")
_PIN = re.compile(r"\d{4,8}")


@dataclass(frozen=True, slots=True)
class _Pair:
    """A name and its value, with the text around them."""

    before: str
    name: str
    form: str  # the group of _LABEL
    joint: str
    value: str
    quoted: bool
    after: str


def labelled(text: str, lowered: str) -> Iterator[Extent]:
    passed = 0
    for label in _LABEL.finditer(lowered):
        if label.start() < passed:
            continue
        name = _name(text, label)
        if (secrecy(name) or name.lower().endswith("pin")) and (extent := _secret_after(text, label, name)):
            passed = extent[1]
            yield extent


def _name(text: str, label: re.Match[str]) -> str:
    head = _HEAD.match(text[max(0, label.start() - AROUND) : label.start()][::-1])
    name = text[label.start() - (head.end() if head else 0) : label.end()]
    # The word before a name may belong to it, as in "API key".
    return max(name.rpartition(" ")[2], name, key=secrecy)


def _secret_after(text: str, label: re.Match[str], name: str) -> Extent | None:
    form = label.lastgroup or ""
    place = label.end(form)
    quoted = _QUOTED.match(text, place)
    if label[form] == "=" and text.endswith(";", 0, label.end() - len(name)):
        quoted = quoted or _IN_CONNECTION_STRING.match(text, place)
    if not (found := quoted or _BARE.match(text, place, place + JUDGED)):
        return None
    start, end = found.span(found.lastindex or 0)
    if form == "element" and not quoted:
        end = start + len(text[start : text.index("</", start)].rstrip().removesuffix("]]>"))
    whole = text[start : min(end, start + JUDGED)]
    value = whole if quoted or form == "element" else whole.rstrip(".,;:)]}>*|")
    named = label.end() - len(name)
    around = text[max(0, named - AROUND) : named], text[start + len(value) : start + len(value) + AROUND]
    pair = _Pair(around[0], name, form, label[form], value, bool(quoted), around[1])
    if len(value) < 3 or values.is_placeholder(whole) or values.is_placeholder(value):
        return None
    if (not quoted and _is_code(pair, whole)) or not _is_secret(pair):
        return None
    if quoted or form == "element":
        return start, end
    if end == place + JUDGED and (rest := _BARE.match(text, start)):
        return start, rest.end()
    phrase = form == "assigned" and _START_OF_LINE.search(pair.before) and _PHRASE.match(pair.after)
    if phrase and not any(map(values.is_ordinary, phrase[0].split())):
        return start, start + len(value) + phrase.end()
    return start, start + len(value)


def _is_code(pair: _Pair, whole: str) -> bool:
    if pair.form == "element" or (_is_variable(pair) and _END_OF_LINE.match(pair.after) and "(" not in whole):
        return False
    return values.is_code(whole) and not (len(whole) >= 24 and values.is_random(whole) and "(" not in whole)


def _is_variable(pair: _Pair) -> bool:
    """As a shell or an env file sets one."""
    return pair.name.isupper() and pair.joint in ("=", ":-")


def _is_secret(pair: _Pair) -> bool:
    level, value = secrecy(pair.name), pair.value
    if not level:
        return pair.name.lower() == "pin" and pair.form in ("assigned", "told") and bool(_PIN.fullmatch(value))
    if pair.name.lower() in ("pass", "pw") and (pair.name.startswith("-") or _LOGIN.search(pair.before)):
        level = Secrecy.CERTAIN
    if not _gives_a_value(pair):
        return False
    if level == Secrecy.POSSIBLE:
        # A bare `key` is more often an index than a credential.
        named = pair.name.lower() != "key" or pair.before.endswith(("?", "&"))
        return named and pair.form != "spaced" and len(value) >= 16 and values.is_random(value)
    if values.is_random(value):
        return True
    if level == Secrecy.LIKELY:
        numbered = len(value) >= 10 and value.isalnum() and values.is_mixed(value) and not value.isdigit()
        return (numbered and "token" in pair.name.lower()) or (_is_variable(pair) and _is_token_word(pair))
    return _is_password(pair)


def _gives_a_value(pair: _Pair) -> bool:
    """Some forms join a name to its value only in certain company."""
    if pair.form == "argument":
        if pair.joint == "(":
            return pair.name.lower().startswith(("set", "with")) or pair.name.lower() == "password"
        return pair.name.isupper() and bool(re.search(r"""\(\\?["']$""", pair.before)) and not pair.value.isupper()
    if pair.form == "element":
        return bool(re.search(r"""(?:<(?:\w+:)?|(?:name|key)="[\w.]*)$""", pair.before))
    if pair.form == "cell":
        return bool(re.search(r"(?:^|\n)\|[\w *`]*$", pair.before) and re.match(r"`? *\|", pair.after))
    # The last name in a path or a condition: `/etc/passwd: denied`, `ok ? password : other`.
    return not (pair.joint.lstrip().startswith(":") and re.search(r"(?:\w/|\? [\w.]*)$", pair.before))


def _is_token_word(pair: _Pair) -> bool:
    return len(pair.value) >= 8 and pair.name.endswith("_TOKEN") and not _names_a_secret(pair.value)


def _names_a_secret(value: str) -> bool:
    """As a variable, a field's title or a message would: `hashedPassword`, "Password is required"."""
    stems = {"password", "passwd", "pass", "pwd", "pw", "secret", "secrets", "token", "key", "apikey", "passphrase"}
    return not values.is_mixed(value) and bool(stems.intersection(values.words_of(value)))


def _is_password(pair: _Pair) -> bool:
    """The name is surely a secret's, and the value could be anything that a person would choose."""
    value = pair.value
    if values.is_ordinary(value) or value.lower() == pair.name.lower() or (value.isdigit() and len(value) < 4):
        return False
    if re.fullmatch(r"[A-Z]+(?:_[A-Z0-9]+)+", value) or (not pair.quoted and value[0] == "-"):
        return False
    if _is_variable(pair):
        return not re.match(r"[,)]", pair.after) or not _names_a_secret(value)
    is_flag = bool(re.match(r"--|-(?!p)|-pass", pair.name)) or pair.before.endswith("ENV ")
    if pair.quoted or pair.form in ("element", "paired"):
        if " " in value and _is_message(value):
            return False
        if value[0] in " ,)+'" or (value.isidentifier() and _names_a_secret(value) and len(values.words_of(value)) < 2):
            return False
        in_sentence = pair.form in ("spaced", "told", "cell") and not (is_flag or pair.name == "PASSWORD")
        return not in_sentence or _is_said(pair)
    if _names_a_secret(value):
        return False
    if pair.form == "assigned":
        return _is_setting(pair)
    if pair.form == "spaced" and (is_flag or _LOGIN.search(pair.before) or pair.name == "requirepass"):
        return not value.isupper() and not values.is_describing(value)
    return _is_said(pair)


def _is_message(value: str) -> bool:
    """As opposed to a passphrase."""
    ordinary = sum(map(values.is_ordinary, value.split()))
    return _names_a_secret(value) or ordinary > (2 * len(value.split()) // 3 if value[0].islower() else 0)


def _is_setting(pair: _Pair) -> bool:
    """`name: word` and `name = word` are data in a settings file, and name a variable or a type in a program."""
    value, after = pair.value, pair.after
    if values.is_mixed(value) and not (value.isidentifier() and "_" in value and re.match(r"[,;)]", after)):
        return True
    if not value.isascii() and not _END_OF_LINE.match(after):
        return False
    if pair.joint == "=":
        return not re.match(r"[,)]", after)
    line = pair.before.replace("\\n", "\n").rpartition("\n")[2]
    if re.search(r"[({][^)}]*$", line) or re.match(r"[,;](?:\s*(?:$|\n|//)|\\n)|\)| *[=|?{(+]", after):
        return False
    if "=" in pair.joint:
        start = _START_OF_LINE.search(pair.before)
        return bool(start and not start[1] and _END_OF_LINE.match(after)) and "_" not in value
    if _END_OF_LINE.match(after):
        return True
    if values.is_describing(value) or _names_a_secret(after.partition("\n")[0][:30]):
        return False
    is_followed = re.match(r" \w+[:=]", after) or _PHRASE.match(after)
    return bool(_END_OF_CLAUSE.match(after) or (value.islower() and is_followed))


def _is_said(pair: _Pair) -> bool:
    """In a sentence, most words that follow "password" are about it."""
    value = pair.value
    is_password = bool(re.search(r"pass|pw|[^\x00-\x7f]", pair.name.lower()))
    if values.is_mixed(value) and value.isascii():
        if value.isdigit():
            return is_password and pair.form != "spaced"
        return not _TECHNICAL.fullmatch(value) and len(value) >= (6 if is_password else 8)
    if not is_password or _names_a_secret(value):
        return False
    if pair.quoted:
        return pair.form != "spaced" or pair.before.endswith(("with ", "and ", "the "))
    if pair.form == "cell":
        return value[0].islower() and value.isalpha() and not values.is_describing(value)
    stated = pair.form == "told" and not re.fullmatch(r".*(?<!set)(?<!changed) (?:to|[—–-]):? ", pair.joint)
    changed = pair.joint == " to " and re.search(r"(?i)\b(?:set|reset|changed?|updated?) [\w ]{0,30}$", pair.before)
    alone = bool(_END_OF_CLAUSE.match(pair.after)) and value.isascii() and len(value) >= 5 and value.count("-") != 1
    return bool(stated or changed) and alone and not values.is_describing(value)
