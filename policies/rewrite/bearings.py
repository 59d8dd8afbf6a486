"""What a model needs to keep its bearings, and so stays whatever it costs: the user's answers, and the briefs.

A brief is what the work goes by: a specification, ticket, plan, loaded skill or sub-agent's report.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from trimtab.policies.authors import is_persons, is_users_answer, request_of, tools_called
from trimtab.policies.conversation import Item, Kind, once_per_item
from trimtab.policies.reduction.purpose import Purpose, ToolOutput, purpose_of, purpose_of_call
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.step_index import Action
from trimtab.policies.steps import split_turns

# People come back to a piece of work for a message or two. A document that they have named stays for good.
BRIEF_TURNS = 3
LASTING_ORDERS = 3  # so many tickets and skills stay longer, while the work is on the files that they led to
NUDGE_CHARACTERS = 20  # "yes" and "go on" carry on the same work, and do not count
TYPED_CHARACTERS = 4_000  # in a longer message, a name was pasted and not chosen

_DOCUMENT = re.compile(
    r"(?<![\w-])[\w-]+\.(?:md|mdx|markdown|rst|adoc|txt|org|tex|pdf|docx?|odt|feature)\b"
    r"|\b(?:README|SPEC|TODO|PLAN|REQUIREMENTS|INSTRUCTIONS|CONTRIBUTING)\b(?!\.\w)"
)
_PLAN_NAME = re.compile(r"plan|spec|todo|design|task|requirement", re.IGNORECASE)
_TICKET_COMMAND = re.compile(
    r"\b(?:gh|glab|tea|jira|acli|linear|az boards) [\w -]{0,30}\b(?:view|show|get)\b"
    r"|/(?:issues|pulls?|merge_requests|browse|tickets?)/[\w-]*\d\b(?!/(?:files|commits))"
)
_BRIEFING_TOOL = re.compile(
    r"^(?:Agent|Task|TaskOutput)$|(?i:skill|plan|todo|agent|delegate|issue|ticket|jira|linear|notion|confluence"
    r"|pull_?request|merge_?request|(?:^|_)pr$|sessions_(?:spawn|send|history))"
)
_ORDERING_TOOL = re.compile(r"skill|issue|ticket|jira|linear", re.IGNORECASE)
_LISTING_TOOL = re.compile(r"list|search", re.IGNORECASE)
_KEEPS_ONE_LIST = re.compile(r"todo|update_?plan", re.IGNORECASE)  # each call replaces the one before
_READER = re.compile(r"^\w*(?i:read|view|fetch)|\b(?:cat|sed -n|nl|head|curl|wget|pdftotext|pandoc) ")
_REFERENCE = re.compile(r"https?://[^\s\"'<>)\]]{4,}[\w/]|\b[A-Z][A-Z0-9]{1,9}-\d+\b")

Named = Callable[[str], bool]  # whether the user has written this name


class _Fetch(NamedTuple):
    brief: bool  # by its kind, whoever asked for it
    documents: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # other files, addresses and tickets, which are briefs if the user has named them
    order: bool = False  # a ticket or a skill: it says what to do, where other briefs tell how things stood


def bearings(history: History) -> set[int]:
    """The calls and results that stay. Of several copies of a brief, the newest does."""
    items, named = history.items, cache(named_by_user(history.items))
    changed = {name for action in history.actions for name in items[action.call].changed_names}
    requests = _requests(history)
    in_use_from = requests[-BRIEF_TURNS] if len(requests) >= BRIEF_TURNS else 0
    orders: list[Action] = []
    kept: set[int] = set()
    later: set[tuple[str, str]] = set()
    for action in reversed(history.actions):
        if action.answered:
            kept |= {action.call, action.result}
            continue
        brief, documents, others, order = _fetch(call := items[action.call])
        in_use = action.result >= in_use_from and (brief or (others and not changed.issuperset(filter(named, others))))
        if in_use or (documents and any(map(named, documents))):
            tool = _tool_of(call)
            copy = (tool, "") if _KEEPS_ONE_LIST.search(tool) else (call.text, items[action.result].text)
            if copy not in later:
                kept |= {action.call, action.result}
            later.add(copy)
        elif order and (copy := (call.text, items[action.result].text)) not in later:
            later.add(copy)
            orders.append(action)
    lasting = (action for action in orders[:LASTING_ORDERS] if _work_goes_on(history, action, requests))
    return kept.union(*((action.call, action.result) for action in lasting))


def _work_goes_on(history: History, order: Action, requests: list[int]) -> bool:
    """The latest requests are about a file that was changed while this order was new."""
    items, end = history.items, requests[bisect_right(requests, order.result) + BRIEF_TURNS - 1]
    then = (items[action.call] for action in history.actions_from(order.result, end))
    changed = {name for call in then for name in call.changed_names}
    now = (items[action.call] for action in history.actions_from(requests[-BRIEF_TURNS]))
    return any(not changed.isdisjoint(call.file_names) for call in now)


def must_arrive_whole(call: Item | None, result: Item, named: Named) -> bool:
    """For a new result, which is otherwise shortened if it is very long."""
    if call is None or is_users_answer(call, result):
        return is_users_answer(call, result)
    fetch = _fetch(call)
    return fetch.brief or any(map(named, fetch.others))


def named_by_user(items: Sequence[Item]) -> Named:
    """The history is read at the first question, since most requests ask none."""
    said: list[str] = []

    def named(name: str) -> bool:
        if not said:
            said.append(_user_text(items))
        return name in said[0]

    return named


def _requests(history: History) -> list[int]:
    """Where the user asked for something that may be other work."""
    items, starts = history.items, set(history.turn_starts)
    turns = (turn for turn in split_turns(items, range(len(items))) if turn.first in starts)
    return [turn.first for turn in turns if len(request_of(items, turn).text) > NUDGE_CHARACTERS]


def _tool_of(call: Item) -> str:
    """A script that calls several tools is none of them."""
    first, *others = tools_called(call)
    return call.name if others else first


def _user_text(items: Sequence[Item]) -> str:
    """A long message has its request at the start or the end."""
    user = Kind.USER
    said = [item.text for item in items if item.kind is user and is_persons(item)]
    half = TYPED_CHARACTERS // 2
    return "\n".join(text if len(text) <= TYPED_CHARACTERS else f"{text[:half]}\n{text[-half:]}" for text in said)


@once_per_item
def _fetch(call: Item) -> _Fetch:
    tool, readable = _tool_of(call), call.readable[:TYPED_CHARACTERS]
    # A sub-agent's prompt may look like a redirection, and a ticket may be saved on its way.
    if call.changed_files and not _is_briefing(tool) and not (call.commands and _TICKET_COMMAND.match(readable)):
        plans = [name for name in call.changed_names if _PLAN_NAME.search(name)]
        return _Fetch(any(map(_DOCUMENT.fullmatch, plans)))
    return _fetched_by(call, _is_briefing(tool), readable)


@lru_cache(maxsize=256)
def _is_briefing(tool: str) -> bool:
    return bool(_KEEPS_ONE_LIST.search(tool) or (_BRIEFING_TOOL.search(tool) and not _LISTING_TOOL.search(tool)))


def _fetched_by(call: Item, by_tool: bool, readable: str) -> _Fetch:
    name, is_long = call.name, len(call.text) > TYPED_CHARACTERS
    purpose = purpose_of(ToolOutput("", name, call.text[:TYPED_CHARACTERS])) if is_long else purpose_of_call(call)
    reads = purpose is Purpose.READ or (purpose is not Purpose.SEARCH and _READER.search(f"{name} {readable}"))
    documents = tuple(_DOCUMENT.findall(readable)) if reads else ()
    references = tuple(_REFERENCE.findall(readable)) if purpose is not Purpose.SEARCH else ()
    others = (*call.file_names, *references) if purpose is Purpose.READ else references
    ticket = _TICKET_COMMAND.search(readable) is not None
    order = ticket or "SKILL.md" in documents or bool(by_tool and _ORDERING_TOOL.search(_tool_of(call)))
    return _Fetch(bool(documents or by_tool or ticket), documents, others, order)
