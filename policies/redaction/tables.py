"""Secrets in the columns of Markdown tables, of a database client's output, and of CSV and TSV."""

import re
from collections.abc import Iterator

from trimtab.policies.redaction.names import Secrecy, secrecy
from trimtab.policies.redaction.values import Extent, is_code, is_ordinary, is_placeholder, is_random

_LINE = re.compile(r".+")
_MARGIN = re.compile(r"^(?: *\d+[\t→])?\ufeff?")  # a line's number, and a file's byte order mark
_QUOTED = re.compile(r'"[^"]*"')
_HEADING = re.compile(r"[ *`\"]{0,40}([A-Za-z][\w -]{0,40}?)[ *`\"\r]{0,60}")
_CELL = re.compile(r"[ `\"]*+([^\s`\"]{4,200}+)[ `\"\r]*+")
_RULE = re.compile(r"\n[ |:+]{0,10}--")
_LOGIN_HEADING = re.compile(r"user[ _]?(?:name|id)?|login|e-?mail|account|name|id|host|url|role", re.I)
_TITLES = ("password", "secret", "token", "api key", "api_key")


def tabulated(text: str, lowered: str) -> Iterator[Extent]:
    if not any(title in lowered for title in _TITLES):
        return
    separator, width, end = "", 0, 0
    columns: dict[int, Secrecy] = {}
    for line in _LINE.finditer(text):
        follows, end = line.start() == end + 1, line.end()
        if columns and follows and len(cells := _cells(line[0], separator)) == width:
            yield from _secret_cells(cells, columns, line.start())
        elif not (columns and follows and line[0].startswith("--")):
            columns = {}
            if any(title in lowered[line.start() : end] for title in _TITLES):
                heading = _MARGIN.sub("", line[0])
                separator = next((one for one in "|,;\t" if one in heading), "")
                if separator and (separator != "|" or _RULE.match(text, end)):
                    width, cells = len(_cells(line[0], separator)), _cells(heading, separator)
                    # A line's number is a cell of its own where tabs separate them.
                    columns = {
                        at + width - len(cells): level for at, level in _secret_columns(cells, separator).items()
                    }


def _cells(line: str, separator: str) -> list[str]:
    """Each keeps its length. In a delimited file, a separator between quotes is part of its cell."""
    if separator != "|":
        line = _QUOTED.sub(lambda quoted: quoted[0].replace(separator, "#"), line)
    return line.split(separator)


def _secret_columns(cells: list[str], separator: str) -> dict[int, Secrecy]:
    # A list of arguments has spaces after its commas, or ends with one.
    if separator != "|" and any(not cell.strip() or cell[0] == " " for cell in cells):
        return {}
    headings = {number: _HEADING.fullmatch(cell) for number, cell in enumerate(cells) if cell.strip()}
    levels = {number: secrecy(heading[1]) for number, heading in headings.items() if heading}
    if len(levels) < len(headings) or not levels:
        return {}
    # A secret's name in the first cell may start a row, whose value is beside it and not below.
    has_login = any(heading and _LOGIN_HEADING.fullmatch(heading[1]) for heading in headings.values())
    if levels[min(levels)] > Secrecy.POSSIBLE and not has_login:
        return {}
    return {number: level for number, level in levels.items() if level > Secrecy.POSSIBLE}


def _secret_cells(cells: list[str], columns: dict[int, Secrecy], start: int) -> Iterator[Extent]:
    for number, cell in enumerate(cells):
        if number in columns and (found := _CELL.fullmatch(cell)):
            value = found[1]
            harmless = is_placeholder(value) or is_code(value) or is_ordinary(value)
            if not harmless and (columns[number] == Secrecy.CERTAIN or is_random(value)):
                yield start + found.start(1), start + found.end(1)
        start += len(cell) + 1
