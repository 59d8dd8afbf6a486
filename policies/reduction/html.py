"""A web page as its readable text, with headings, lists, tables and links."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from lxml import etree

from trimtab.policies.reduction.content import is_diff, is_source
from trimtab.policies.reduction.draft import Draft, OmittingOptions
from trimtab.policies.reduction.purpose import Purpose

# Only a whole page counts. Angle brackets alone may be generics, JSX or XML.
_PAGE = re.compile(r"(?:^|<output>)[ \t\ufeff]{0,16}(<!doctype html|<html[\s>])", re.I | re.MULTILINE)
# What hides or swallows all that follows until it is closed, and what starts or ends a page.
_LANDMARK = re.compile(r"<(!--|(?:script|style|svg|template|textarea|title|html|body|/body|/html)(?=[\s>]))", re.I)
_CLOSERS = {
    "!--": re.compile("-->"),
    **{tag: re.compile(f"</{tag}", re.I) for tag in ("script", "style", "svg", "template", "textarea", "title")},
}
_ROOTS = (re.compile(r"<!doctype html", re.I), re.compile(r"<html[\s>]", re.I))
_PAGE_END = re.compile(r"</html>(?=[ \t\r]*+(?:\n|\Z|<))", re.I)
_CUT_BY_CLIENT = re.compile(r"(?:\.\.\.|…|\[)[\w ,]{0,40}truncated|\d (?:characters|lines) (?:elided|omitted)", re.I)
_REACH = 4_000  # for the headers of a client and of HTTP
_FEED_CHARS, _MAX_DEPTH = 8_000, 500
_HIDDEN = {"script", "style", "svg", "template"}
_PREFIXES = {"li": "- ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}
_BLOCKS = {
    *_PREFIXES,
    *("title", "p", "div", "br", "hr", "tr", "table", "ul", "ol", "dl", "dt", "dd", "pre", "blockquote", "form"),
    *("section", "article", "header", "footer", "nav", "main", "aside", "figure", "option", "details", "summary"),
}
_CELLS, _PARAGRAPHS = {"td", "th"}, {"p", "div"}
_LISTS = {"ul", "ol", "menu"}
_NUMBER = re.compile(r"\s*(-?\d{1,9})")
_STRUCK = {"del", "s", "strike"}
_SIGNS = {**dict.fromkeys(_CELLS, " | "), "sup": "^", "button": " ", "label": " "}


def html_to_text(draft: Draft, options: OmittingOptions) -> str:
    text = draft.text
    page = _PAGE.search(text, 0, _REACH) if "<" in text else None
    if not page or draft.purpose in (Purpose.SEARCH, Purpose.EXACT) or is_diff(text):
        return text
    if _is_embedded(text[: page.start(1)]):
        return text
    pieces, copied, line = [], 0, 0
    while page and (end := _end_of_page(text, start := page.start(1))):
        if readable := _readable(text[start:end]):  # a page that is all script is fetched for its script
            first = line + text.count("\n", copied, start)
            line = first + text.count("\n", start, end)
            pieces += [
                text[copied:start],
                readable,
                "\n",
                draft.marker("the HTML markup, scripts and styles", first, line),
            ]
            copied = end
        page = _PAGE.search(text, end)
    return "".join([*pieces, text[copied:]])


def _is_embedded(before: str) -> bool:
    return is_source(before) or before.rstrip().endswith(('"""', "'''", "= `", "(", "?>", "%}"))


def _end_of_page(text: str, start: int) -> int | None:
    """None for a page that was cut: where it stops and other output begins cannot be told."""
    seen: list[str] = []
    at = start
    while landmark := _LANDMARK.search(text, at):
        name, at = landmark[1].lower(), landmark.end()
        if name in _CLOSERS:
            if not (closer := _CLOSERS[name].search(text, at)):
                return None
            at = closer.end()
        elif name != "/html":
            seen.append(name)
        else:
            end = _PAGE_END.match(text, landmark.start())
            whole = seen in (["html", "body", "/body"], ["body", "/body"], ["html"])
            # A page that was cut runs on into the next.
            if not end or not whole or any(len(root.findall(text, start, at)) > 1 for root in _ROOTS):
                return None
            return None if _CUT_BY_CLIENT.search(text, start, at) else end.end()
    return None


def _readable(page: str) -> str:
    reader = _Reader()
    parser = etree.HTMLParser(target=reader, huge_tree=True)  # type: ignore[call-overload]
    for at in range(0, len(page), _FEED_CHARS):
        parser.feed(page[at : at + _FEED_CHARS].encode(errors="replace").decode())
        if reader.depth > _MAX_DEPTH:
            return ""  # the parser searches all open elements for each stray end tag
    return str(parser.close())


@dataclass
class _List:
    number: int | None = None  # of its next item. None gives bullets
    step: int = 1

    def prefix(self, stated: str) -> str:
        if self.number is None:
            return _PREFIXES["li"]
        number = int(found[1]) if (found := _NUMBER.match(stated)) else self.number
        self.number = number + self.step
        return f"{number}. "


def _list_of(tag: str, attributes: Mapping[str, str]) -> _List:
    start, counts_down = _NUMBER.match(attributes.get("start", "")), "reversed" in attributes
    # Where a countdown starts is not known until its end.
    if tag != "ol" or (counts_down and not start):
        return _List()
    return _List(int(start[1]) if start else 1, -1 if counts_down else 1)


class _Reader:
    """A parser target, so that no tree is built."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.parts: list[str] = []
        self.lists = [_List()]
        self.prefix = self.link = ""
        self.depth = self.hidden = self.preformatted = self.cells = 0
        self.opens_cell = False  # it has no text yet

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.depth += 1
        self.hidden += tag in _HIDDEN
        if self.hidden:
            return
        # Many pages wrap each cell's text in a paragraph, which must not tear the row apart.
        if tag in _BLOCKS and not (self.opens_cell and tag in _PARAGRAPHS):
            self.end_line()
            if tag == "li":
                self.prefix = self.lists[-1].prefix(attributes.get("value", ""))
            elif tag in _PREFIXES:  # an item that opens with a heading keeps its number
                self.prefix = self.prefix * self.prefix.endswith(". ") + _PREFIXES[tag]
        if tag in _LISTS:
            self.lists.append(_list_of(tag, attributes))
        self.cells += tag in _CELLS
        self.opens_cell |= tag in _CELLS
        self.preformatted += tag == "pre"
        if tag == "a" and not attributes.get("href", "#").startswith(("#", "javascript:", "data:")):
            self.link = attributes["href"]
            self.parts.append("[")
        elif tag == "img" and attributes.get("alt"):
            self.parts.append(f"(image: {attributes['alt']})")
        elif tag == "input" and attributes.get("type") != "hidden":
            self.parts.append(f" (input {attributes.get('name', '')}={attributes.get('value', '')}) ")
        else:
            self.parts.append("~~" if tag in _STRUCK else _SIGNS.get(tag, ""))

    def end(self, tag: str) -> None:
        self.depth -= 1
        if tag in _LISTS and not self.hidden:
            self.lists.pop()
        if self.hidden:
            self.hidden -= tag in _HIDDEN
        elif tag == "a" and self.link:
            self.parts.append(f"]({self.link})")
            self.link = ""
        elif tag in _STRUCK:
            self.parts.append("~~")
        elif tag in _CELLS:
            self.cells, self.opens_cell = self.cells - 1, False
        elif tag in _PARAGRAPHS and self.cells and not self.preformatted:
            self.parts.append(" ")
        elif tag in _BLOCKS:
            self.end_line()
            self.preformatted -= tag == "pre"
            self.prefix = "" if tag in _PREFIXES else self.prefix

    def data(self, text: str) -> None:
        if not self.hidden:
            self.parts.append(text)
            self.opens_cell &= text.isspace()

    def end_line(self) -> None:
        line, self.parts = "".join(self.parts), []
        if line.strip():
            self.lines.append(line.strip("\n") if self.preformatted else self.prefix + " ".join(line.split()))
            self.prefix = ""

    def close(self) -> str:
        self.end_line()
        return "\n".join(self.lines)
