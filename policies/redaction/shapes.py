"""Secrets that are known by their own shape, or by their place in an address, a header or a command."""

import re
from collections.abc import Iterator

from trimtab.policies.redaction.values import Extent, is_placeholder, is_random

_PRIVATE_KEY = r"""(
    -----BEGIN[ ][A-Z0-9 ]{0,30}PRIVATE[ ]KEY[A-Z ]{0,10}-----
    (?:(?:\s|\\[rn])*+(?:[A-Za-z-]{4,20}:[ ][^\n\\]{1,100}|\d{1,6}[\t:|→]|[A-Za-z0-9+/=]{16,}+))*+
    (?:[\s\w+/=\\]{0,80}-----END[ ][A-Z0-9 ]{0,40}-----)?
)"""
# In a diff, a log, a comment or a program's strings, something stands between the lines of a key.
_INTERRUPTED_KEY = r"""(
    -----BEGIN[ ][A-Z0-9 ]{0,30}PRIVATE[ ]KEY[A-Z ]{0,10}-----
    (?:(?:(?!-----)[\s\S]){0,400}?(?:[A-Za-z0-9+/=]|\\/|%2[BF]){60,}+)++
    (?:(?:(?!-----)[\s\S]){0,400}+-{5,6}END[ ][A-Z0-9 ]{0,40}-----)?
)"""
_ISSUED = r"""(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))(?=[\w.:-]{19})(
    (?:sk|rk|xai|pplx|gsk|glpat|glptt|glrt|gldt|pypi|tvly|whsec|xox[a-z]|xapp|ttk|GOCSPX|nvapi|sq0atp|sq0csp|tskey)
        [-_](?=[\w-]{0,80}[0-9A-Z])[\w-]{16,}+
  | (?:gh[pousr]|github_pat)_\w{20,}+
  | (?:hf|npm|r8|shp(?:at|ca|pa|ss)|do[opr]_v1|lin_api|ntn|sbp|glsa|glc|sntry[su]|lsv2_(?:pt|sk)|pcsk|rubygems)
        _(?=[A-Za-z0-9]{30})[\w=]++
  | (?:dckr_pat_|sb_secret_|PMAK-|ATATT3|AGE-SECRET-KEY-1|hv[sb]\.(?=[\w-]{0,40}\d)|dp\.(?:pt|st)\.)[\w=-]{24,}+
  | dapi[0-9a-f]{32}\b
  | (?:AKIA|ASIA)[A-Z0-9]{16}\b
  | (?:AIza|ya29\.)[\w-]{30,}+
  | SG\.[\w-]{16,}+\.[\w-]{16,}+
  | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+
)"""
_ARGUMENT = r"""(?:\\?"([^"\n\\]{1,200})|'([^'\n]{1,200})|([^\s"'`\\;|-][^\s"'`\\]{0,200}+))"""
_OPTIONS = r"\b(?:[^\n|;&]|(?<=\\)\n){0,200}?[ ]"
# A line of a .pgpass file: host, port, database, user and password.
_PGPASS = r"""[\w.*/-]{1,253}+:(?:\*|%s):(?:\*|[A-Za-z_][\w.-]{0,62}+):(?:\*|[A-Za-z_][\w.@-]{0,100}+)
    :((?:[^\s:\\"'`]|\\{1,2}:|\\\\){3,200}+)(?=["'`\r\n]|\\[rn"]|[ ]>|$)"""

# Each is tried only on a text that has one of its words. Whichever group matches is the secret.
_SHAPES = [
    (words.split(), re.compile(pattern, re.VERBOSE | re.ASCII))
    for words, pattern in {
        "-----begin": _PRIVATE_KEY,
        "private": _INTERRUPTED_KEY,
        ":// :\\/": r":\\?/\\?/[^\s:/@\"']{0,100}+:(?!\d{1,5}[/?\"'\\])([^\s/\"]{1,200})@",
        # A generated password may have a slash, which in other addresses would start the path.
        "postgres mysql mongodb redis amqp": r"""(?:postgres|mysql|mongodb|redis|amqp)[\w+]{0,20}://[\w.-]{0,100}+:
            (?!\d{1,5}[/?,"'])([\w+/=]{8,200}+)@""",
        # Other text has five fields too, so the port is one of PostgreSQL's, unless the file is named.
        ":543 :643 :6543 :*:": r"(?<![\w.*/:-])" + _PGPASS % r"[56]43\d|6543",
        ".pgpass pgpass.conf": r"(?<![\w.*/-])" + _PGPASS % r"\d{4,5}",
        "@tcp( @unix(": r":([^\s:\"']{1,100})@(?:tcp|unix)\(",
        "hooks.slack.com /webhooks/": r"""(?:hooks\.slack\.com/\w{1,20}|discord(?:app)?\.com/api/webhooks)
            /([\w/-]{20,}+)""",
        ":aa": r":(?<=\d{8}:)(AA[\w-]{33})\b",
        "bearer basic": r"(?:[Bb]earer|BEARER|Basic)[ ](?=[\w.~+/-]{0,80}[0-9=]|\w{1,80}[a-z][A-Z])([\w.~+/=-]{16,}+)",
        "authorization": r"""(?i:authorization\\?["']?\]?[ ]?[:=,][ ]{0,4}\\?["']?(?:bearer|basic|token|bot|api-?key))
            [ ](?![A-Za-z][a-z]{0,13}\b(?![=.-]\w)|[A-Z_]++\b)([\w.~+/=:-]{6,}+)""",
        "mysql mariadb": rf"(?:mysql(?:dump|admin)?|mariadb){_OPTIONS}-p{_ARGUMENT}",
        "sshpass": rf"sshpass[ ]-p[ ]?{_ARGUMENT}",
        "login mongo": rf"""(?:(?:docker|podman|az|oc|registry)[ ]login|mongo(?:sh|dump|restore))
            {_OPTIONS}-p[ ]{_ARGUMENT}""",
        "redis-cli": rf"redis-cli{_OPTIONS}-a[ ]{_ARGUMENT}",
        "sqlcmd": rf"sqlcmd{_OPTIONS}-P[ ]?{_ARGUMENT}",
        "curl": rf"""curl{_OPTIONS}(?:-u[ ]?|--(?:proxy-)?user[ =])\\?["']?[^\s:"']{{0,100}}+:([^\s"'`\\]{{1,200}}+)""",
        "pass:": rf"-pass(?:in|out)?[ ]pass:{_ARGUMENT}",
        "identified": r"(?i:identified[ ](?:with[ ]\w{1,40}[ ])?by)[ ]'([^'\n]{1,200})'",
        "auth=( basicauth(": r"""(?:auth=|BasicAuth)\(\\?["'][^"'\n]{1,100}["'],[ ]?\\?["']([^"'\n\\]{1,200})""",
    }.items()
]
_TOKEN = re.compile(_ISSUED, re.VERBOSE | re.ASCII)
_USER = re.compile(r"://([\w-]{16,200}+)(?::x-oauth-basic|:)?@")
_COOKIES = re.compile(r"""cookie\\?["']?: ?\\?["']?((?:[\w.-]{1,100}=[^\s;"'\\]*+;? ?)++)""")
_COOKIE = re.compile(r"=([^\s;]{8,})")


def shaped(text: str, lowered: str) -> Iterator[Extent]:
    yield from (match.span() for match in _TOKEN.finditer(text))
    for words, pattern in _SHAPES:
        if any(word in lowered for word in words):
            for match in pattern.finditer(text):
                group = match.lastindex or 0
                if not is_placeholder(match[group][:200]):
                    yield match.span(group)
    yield from (match.span(1) for match in _USER.finditer(text) if is_random(match[1]))
    for header in _COOKIES.finditer(lowered):
        for cookie in _COOKIE.finditer(text, *header.span(1)):
            if not is_placeholder(value := cookie[1][:200]) and (len(value) >= 24 or is_random(value)):
                yield cookie.span(1)
