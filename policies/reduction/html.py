"""A web page as its readable text, with headings, lists, tables and links."""

import re
from collections.abc import Mapping

from lxml import etree

from trimtab.policies.reduction.content import is_diff, is_source
from trimtab.policies.reduction.draft import Draft, OmittingOptions
from trimtab.policies.reduction.purpose import Purpose

# Only a whole page counts. Angle brackets alone may be generics, JSX or XML.
_PAGE = re.compile(r"(?:^|<output>)[ \t\ufeff]{0,16}(<!doctype html|<html[\s>])", re.I | re.MULTILINE)
_PAGE_END = ("</html>", "</HTML>")
_WRAPPER_END = re.compile(r"\n?</output>|\n```|\n\(?(?:Command|Process) exited|\nExit code")
_REACH = 4_000  # for the headers of a client and of HTTP
_FEED_CHARS, _MAX_DEPTH = 8_000, 500
_HIDDEN = {"script", "style", "svg", "template"}
_PREFIXES = {"li": "- ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}
_BLOCKS = {
    *_PREFIXES,
    *("title", "p", "div", "br", "hr", "tr", "table", "ul", "ol", "dl", "dt", "dd", "pre", "blockquote", "form"),
    *("section", "article", "header", "footer", "nav", "main", "aside", "figure", "option", "details", "summary"),
}
_STRUCK = {"del", "s", "strike"}
_SIGNS = {"td": " | ", "th": " | ", "sup": "^", "button": " ", "label": " "}


def html_to_text(draft: Draft, options: OmittingOptions) -> str:
    text = draft.text
    page = _PAGE.search(text, 0, _REACH) if "<" in text else None
    if not page or draft.purpose is Purpose.SEARCH or is_diff(text) or _is_embedded(text[: page.start(1)]):
        return text
    start, end = page.start(1), _end_of_page(text, page.start(1))
    reader = _Reader()
    parser = etree.HTMLParser(target=reader, huge_tree=True)  # type: ignore[call-overload]
    for at in range(start, end, _FEED_CHARS):
        parser.feed(text[at : min(at + _FEED_CHARS, end)].encode(errors="replace").decode())
        if reader.depth > _MAX_DEPTH:
            return text  # the parser searches all open elements for each stray end tag
    if not (readable := parser.close()):
        return text  # a page that is all script is fetched for its script
    notice = draft.marker("the HTML markup, scripts and styles", text.count("\n", 0, start), text.count("\n", 0, end))
    return f"{text[:start]}{readable}\n{notice}{text[end:]}"


def _is_embedded(before: str) -> bool:
    return is_source(before) or before.rstrip().endswith(('"""', "'''", "= `", "(", "?>", "%}"))


def _end_of_page(text: str, start: int) -> int:
    closing = max(text.rfind(tag, start) for tag in _PAGE_END)
    if closing >= 0:
        return closing + len(_PAGE_END[0])
    wrapper = _WRAPPER_END.search(text, max(start, len(text) - 200))
    return wrapper.start() if wrapper else len(text)


class _Reader:
    """A parser target, so that no tree is built."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.parts: list[str] = []
        self.prefix = self.link = ""
        self.depth = self.hidden = self.preformatted = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.depth += 1
        self.hidden += tag in _HIDDEN
        if self.hidden:
            return
        if tag in _BLOCKS:
            self.end_line()
            self.prefix = _PREFIXES.get(tag, self.prefix)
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
        if self.hidden:
            self.hidden -= tag in _HIDDEN
        elif tag == "a" and self.link:
            self.parts.append(f"]({self.link})")
            self.link = ""
        elif tag in _STRUCK:
            self.parts.append("~~")
        elif tag in _BLOCKS:
            self.end_line()
            self.preformatted -= tag == "pre"
            self.prefix = "" if tag in _PREFIXES else self.prefix

    def data(self, text: str) -> None:
        if not self.hidden:
            self.parts.append(text)

    def end_line(self) -> None:
        line, self.parts = "".join(self.parts), []
        if line.strip():
            self.lines.append(line.strip("\n") if self.preformatted else self.prefix + " ".join(line.split()))
            self.prefix = ""

    def close(self) -> str:
        self.end_line()
        return "\n".join(self.lines)
