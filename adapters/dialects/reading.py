"""Reading a request body into a conversation. A message that was seen before is not parsed again."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from typing import Any

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.document import Document, Element, Elements
from trimtab.adapters.dialects.jsontext import Encoded, Json, fits
from trimtab.policies.authors import asks_for_summary, is_transient, lists_calls, mark_results
from trimtab.policies.conversation import FRAMING_TOKENS, Conversation, CountTokens, Item, Kind, Tools, digest
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.provider import Rules

MEMO_BYTES = 2 * 2**20
ELEMENT_OVERHEAD_BYTES = 300
_NO_ELEMENT = Element(b"")
_UNKNOWN_MODEL = Rules()

KEPT_BYTES, KEPT_BODIES = 4 * 2**20, 256
SMALLEST_BYTES = 16_384
CHANGING_ELEMENTS = 3  # clients move breakpoints and context messages among their last few
_PROBE_BYTES = 64
_EMPTY_ARRAY = re.compile(rb".\s*.")
# A larger element is remembered by its digest, since most of it is usually a picture that is not read.
BULKY_BYTES = 2**17
MOST_BYTES_PER_TOKEN = 16  # of text, with its escapes


@dataclass(frozen=True, slots=True, eq=False)
class Prefix:
    start: memoryview  # of a body, up to where an element of its history begins
    opening: int  # where the history's first element begins
    count: int  # elements in `start`
    elements: Elements
    probe: bytes
    size: int  # of the whole body, which `start` keeps alive

    def shorten(self, body: bytes) -> bytes:
        """The same request without the known elements."""
        return body[: self.opening] + body[len(self.start) :]


class Prefixes:
    """Recognises by its bytes that a body starts as a recent one did. Writers swap the tuple whole, under the lock."""

    def __init__(self) -> None:
        self._recent: tuple[Prefix, ...] = ()  # newest first
        self._lock = threading.Lock()

    def find(self, body: bytes) -> Prefix | None:
        for prefix in self._recent if len(body) >= SMALLEST_BYTES else ():
            if body.startswith(prefix.probe, len(prefix.start) - _PROBE_BYTES) and body.startswith(prefix.start):
                return prefix
        return None

    def keep(self, body: bytes, opening: int, closing: int, elements: Elements, superseded: Prefix | None) -> None:
        """The history's elements lie in `body[opening:closing]`."""
        count = len(elements.all) - CHANGING_ELEMENTS
        if count < 1 or len(body) < SMALLEST_BYTES or (len(body) > KEPT_BYTES and _is_mostly_media(body, elements)):
            return
        cut = closing
        for element in reversed(elements.all[count:]):
            cut = body.rfind(element.raw, opening, cut)
            if cut < _PROBE_BYTES:
                return
        prefix = Prefix(memoryview(body)[:cut], opening, count, elements, body[cut - _PROBE_BYTES : cut], len(body))
        with self._lock:
            kept, size = [prefix], len(body)
            for other in self._recent[:KEPT_BODIES]:
                if other is not superseded and (size := size + other.size) <= KEPT_BYTES:
                    kept.append(other)
            self._recent = tuple(kept)


@dataclass(frozen=True)
class RequestContext:
    """What is known of a request from outside its body."""

    rules_for: Callable[[str], Rules] = lambda model: _UNKNOWN_MODEL
    model: str = ""  # from its path
    compacting: bool = False


_NO_CONTEXT = RequestContext()


class BodyReader:
    """Any thread may read. The memos take no lock: each dict operation is atomic, and a lost entry is parsed again."""

    def __init__(self, dialect: Dialect, count: CountTokens) -> None:
        self._dialect, self._count = dialect, count
        self._prefixes = Prefixes()
        self._young: dict[tuple[bytes, bool], Element] = {}
        self._old: dict[tuple[bytes, bool], Element] = {}
        self._young_bytes = 0

    def read(self, body: bytes, context: RequestContext = _NO_CONTEXT) -> Document:
        """ValueError for a body that is not a request of this dialect; TooDeepError past the nesting limit."""
        dialect = self._dialect
        fields, elements = self._split(body)
        large = (dialect.history_field, dialect.system_field, "tools")
        options = {name: jsontext.loads(value) for name, value in fields.items() if name not in large}
        system = bytes(fields.get(dialect.system_field or "", b"null"))
        system_element = None if system in (b"null", b'""', b"[]") else self._element(_message(b"system", system))
        model = str(options.get("model") or context.model)
        rules, trailing = context.rules_for(model), _NO_ELEMENT.items
        if system_element and rules.system_field_last and dialect.name in rules.formats:
            trailing, system_element = system_element.items, None
        first, last = (elements.all[0], elements.all[-1]) if elements.all else (_NO_ELEMENT, _NO_ELEMENT)
        tools_element = first if first.tools and "tools" not in fields else None
        tools, tool_breakpoints = _read_tools(
            first.tools if tools_element else bytes(fields.get("tools", b"")), self._count
        )

        own = system_element or _NO_ELEMENT
        if any(item.kind is not Kind.SYSTEM for item in own.items):
            raise ValueError("the system prompt holds something other than text")
        items = elements.items
        opening = next((at for at, item in enumerate(items) if item.kind is not Kind.SYSTEM), len(items))
        breakpoints = [
            *tool_breakpoints,
            *own.breakpoints,
            *(point for at in elements.notable for point in elements.all[at].breakpoints),
        ]
        transients = (elements.starts[at] for at in elements.notable if elements.all[at].transient)
        traits = dialect.traits(options.get, rules)
        asked = (item.text for item in last.items if item.kind is Kind.USER)
        compacts = context.compacting or last.starts_compaction or any(map(asks_for_summary, asked))
        traits["compacting"] = compacts or traits.get("compacting", False)
        prefilled = bool(items) and items[-1].kind is Kind.ASSISTANT
        if tools.has_recall or (prefilled and not compacts):
            traits["may_declare_recall"] = False
        kinds = (kind for at in elements.notable for kind in elements.all[at].unknown)
        unknown = (name for name in (*dialect.unknown_fields(options), *kinds) if name not in rules.harmless_fields)
        conversation = Conversation(
            model,
            tools,
            [*own.items, *items[:opening]],
            items[opening:],
            unknown=next(unknown, ""),
            provider_trims=options.get("truncation") == "auto"
            or "clear_tool_uses" in str(options.get("context_management"))
            or "middle-out" in str(options.get("transforms")),
            trailing=trailing,
            has_cache_key="prompt_cache_key" in options,
            client_breakpoints=len(breakpoints),
            cache_lifetime=dialect.cache_lifetime(options.get, breakpoints),
            transients=tuple(max(start - opening, 0) for start in transients),
            **traits,
        )
        rules = rules.for_lifetime(conversation.cache_lifetime).for_retention(dialect.cache_retention(options.get))
        return Document(dialect, body, fields, options, system_element, tools_element, elements, conversation, rules)

    def _split(self, body: bytes) -> tuple[dict[str, Encoded], Elements]:
        # Two generations: what is still in use is carried over, and the rest goes, at no cost per lookup.
        if self._young_bytes > max(MEMO_BYTES, 2 * len(body)):
            self._old, self._young, self._young_bytes = self._young, {}, 0
        known = self._prefixes.find(body)
        rest = known.shorten(body) if known else body
        fields = jsontext.split_object(rest)
        history = memoryview(fields.get(self._dialect.history_field, b"[]"))
        place = rest.find(history)
        place = place if rest.find(history, place + 1) < 0 else -1
        if known and (place + 1 != known.opening or _EMPTY_ARRAY.fullmatch(history)):
            # The bytes matched and the structure does not: a field is given twice, or the array is broken.
            known, rest, fields = None, body, jsontext.split_object(body)
            history, place = memoryview(fields.get(self._dialect.history_field, b"[]")), -1
        elements = known.elements.first(known.count) if known else Elements()
        is_string = bytes(history[:1]) == b'"'
        for raw in [_message(b"user", history)] if is_string else jsontext.split_array(history):
            elements.append(self._element(raw, bool(elements.items) and lists_calls(elements.items[-1])))
        if place >= 0 and not is_string:
            self._prefixes.keep(body, place + 1, place + len(history) + len(body) - len(rest), elements, known)
        return fields, elements

    def _element(self, raw: bytes, after_calls: bool = False) -> Element:
        if len(raw) > BULKY_BYTES:
            return self._bulky_element(raw, after_calls)
        element = self._young.get((raw, after_calls))
        if element is None:
            element = self._old.pop((raw, after_calls), None) or self._parse(raw, after_calls)
            self._young[element.raw, after_calls] = element
            self._young_bytes += len(raw) + ELEMENT_OVERHEAD_BYTES
        return element

    def _bulky_element(self, raw: bytes, after_calls: bool) -> Element:
        key = sha256(raw).digest(), after_calls
        if (element := self._young.get(key)) is None:
            element = self._old.pop(key, None) or replace(self._parse(raw, after_calls), raw=b"")
            self._young[key] = element
            kept = len(element.tools) + sum(len(item.text) for item in element.items)
            self._young_bytes += kept + ELEMENT_OVERHEAD_BYTES
        return replace(element, raw=raw)

    def items_of(self, message: Json) -> tuple[Item, ...]:
        """Of one message that has been parsed already. ValueError if it is none of this dialect."""
        return self._read_message(message, b"", after_calls=False).items

    def _parse(self, raw: bytes, after_calls: bool) -> Element:
        return self._read_message(jsontext.loads(raw), raw, after_calls)

    def _read_message(self, message: Json, raw: bytes, after_calls: bool) -> Element:
        if not fits(message, self._dialect.message_shape):
            raise ValueError("a message does not have this format's shape")
        if self._dialect.declares_tools(message):
            return Element(raw, tools=jsontext.dumps(message.get("tools")))
        pieces = self._dialect.split(message)
        mark_results([item for item, _ in pieces], after_calls)
        breakpoints: list[Json] = []
        for item, single in pieces:
            item.tokens += self._count(item.text) + item.image_tokens + FRAMING_TOKENS
            own = [point for part in self._dialect.contents(single) if (point := content.breakpoint_of(part))]
            item.breakpoint = str(own[0].get("ttl") or "") if own else None
            breakpoints += own
        if all(item.kind is Kind.USER and is_transient(item.text) for item, _ in pieces):
            return Element(raw, breakpoints=tuple(breakpoints), transient=True)
        return Element(
            raw,
            tuple(item for item, _ in pieces),
            tuple(breakpoints),
            starts_compaction=self._dialect.starts_compaction(message),
            unknown=tuple(self._dialect.unknown_kinds(message)),
        )


def _is_mostly_media(body: bytes, elements: Elements) -> bool:
    return len(body) > MOST_BYTES_PER_TOKEN * sum([item.tokens for item in elements.items])


def _message(role: bytes, encoded_content: Encoded) -> bytes:
    return b'{"role":"%b","content":%b}' % (role, bytes(encoded_content))


@lru_cache(maxsize=32)
def _read_tools(raw: bytes, count: CountTokens) -> tuple[Tools, list[Json]]:
    tools = jsontext.loads(raw) if raw else None
    if not tools:
        return Tools(), []
    if not isinstance(tools, list):
        raise ValueError("`tools` is not a JSON array")
    breakpoints = [point for tool in tools if (point := content.breakpoint_of(tool))]
    key = digest(*_canonical(tools), jsontext.text(breakpoints))
    loaded = jsontext.text([tool for tool in tools if not (isinstance(tool, dict) and tool.get("defer_loading"))])
    has_recall = f'"name":"{RECALL_TOOL}"' in loaded
    return Tools(raw.decode(errors="surrogatepass"), key, digest(loaded), count(loaded), has_recall), breakpoints


def _canonical(tools: list[Any]) -> list[str]:
    forms = []
    for tool in tools:
        if isinstance(tool, dict):
            tool = {name: value for name, value in tool.items() if name not in content.BREAKPOINT_FIELDS}
            if isinstance(tool.get("tools"), list):
                tool["tools"] = _canonical(tool["tools"])
        forms.append(jsontext.text(tool, sort_keys=True))
    return sorted(forms)
