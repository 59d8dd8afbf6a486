"""Removes key-like strings from text that is about to be stored."""

import re

REDACTED = "[redacted]"

# Every pattern starts at a literal or at the start of a word and never backtracks far, so a scan is linear.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:(?:\s|\\[rn])*+(?:[A-Za-z-]{4,20}: [^\n\\]{1,100}|\d{1,6}[\t:|→]|[A-Za-z0-9+/=]{16,}+))*+"
    r"(?:[\s\w+/=\\]{0,40}-----END [A-Z ]{0,40}-----)?"
)
_ISSUED = re.compile(
    r"""(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))(?:
        (?:sk|rk|xai|pplx|gsk|glpat|pypi|tvly|whsec|xox[a-z]|xapp|ttk)[-_](?=[\w-]{0,80}[0-9A-Z])[\w-]{16,}+
      | (?:gh[pousr]|github_pat)_\w{20,}+
      | (?:hf|npm)_[A-Za-z0-9]{30,}+
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b
      | (?:AIza|ya29\.)[\w-]{30,}+
      | SG\.[\w-]{16,}+\.[\w-]{16,}+
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+
    )""",
    re.VERBOSE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,100}+:)[^\s/]{1,200}(?=@)")
_WEBHOOK = re.compile(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]{20,}+")
_AUTHORIZATION = re.compile(r"((?:[Bb]earer|Basic) )(?=[\w.~+/-]{0,80}[0-9=]|\w{1,80}[a-z][A-Z])[\w.~+/=-]{16,}+")
_NAMED = re.compile(
    r"""(?P<name>(?:pass|Pass|PASS|secret|Secret|SECRET|token|Token|TOKEN|cred|Cred|CRED|key|Key|KEY)
        (?i:(?P<password>word|wd|phrase)|entials?|(?<!ss))
        \\?["']?(?:[ \t]{0,8}(?:=>|:=|[:=])[ \t]{0,8}|[ ]is:?[ ]|(?P<spaced>[ ]))(?P<quote>\\?["'`])?)
        (?=(?P<value>(?(quote)[^\n"'`\\]{4,500}+|[^\s"'`\\,;&]{4,500}+)))""",
    re.VERBOSE,
)
_KIND_OF_KEY = re.compile(r"(?:api|access|secret|private|account|auth|master|signing|encryption|license)[_ -]?$", re.I)
_REST = re.compile(r"[\w+/=.-]+")
# A variable, call, type or placeholder where a value might have stood.
_CODE = re.compile(
    r"\$[{(]|\$(?:[A-Z_][A-Z0-9_]*|[A-Za-z_]+)\W*$|%\(|[<{\[(]|[*.]+$|[~.]?(?:/[a-z0-9_.-]+){2,}$"
    r"|[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(?:\.[A-Za-z_]\w*)+[).:]*$"
)


def redact(text: str) -> str:
    """`text` without private keys, providers' tokens, and values that are labelled as secrets."""
    text = _ISSUED.sub(REDACTED, _PRIVATE_KEY.sub(REDACTED, text))
    for labelled in (_URL_PASSWORD, _WEBHOOK, _AUTHORIZATION):
        text = labelled.sub(rf"\1{REDACTED}", text)
    pieces, copied = [], 0
    # A harmless value may hide the next name, as in "token: password=...", so matches may overlap.
    for match in _NAMED.finditer(text):
        if match.start() >= copied and _is_secret(match):
            pieces += [text[copied : match.end()], REDACTED]
            rest = _REST.match(text, match.end("value"))
            copied = rest.end() if rest else match.end("value")
    return "".join(pieces) + text[copied:]


def _is_secret(match: re.Match[str]) -> bool:
    value = match["value"]
    before = match.string[max(0, match.start() - 12) : match.start()]
    if _CODE.match(value) or (match["name"][0] in "Kk" and not _KIND_OF_KEY.search(before)):
        return False
    has_digit = any(character.isdigit() for character in value)
    if match["password"]:
        assigned = match["quote"] or (match["name"].endswith("=") and match["password"].isupper())
        return has_digit or bool(assigned and not match["spaced"])
    return len(value) >= 12 and " " not in value and (has_digit or (len(value) >= 24 and "_" not in value))
