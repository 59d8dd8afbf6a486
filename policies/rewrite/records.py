"""The records that stand for evicted work. The older the work, the more of it one line covers."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from trimtab.policies.authors import is_agent_context
from trimtab.policies.conversation import CountTokens, Item, Kind, estimate_tokens
from trimtab.policies.decision import Addition, Cause, Decision, Edit, Fold
from trimtab.policies.markers import marker, ref_of
from trimtab.policies.recall.exchange import remove_asides
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.options import EvictionOptions
from trimtab.policies.rewrite.tasks import Task
from trimtab.policies.steps import call_of
from trimtab.policies.terms import excerpt, is_path

FILES, COMMANDS = 6, 2
GROWTH = 4  # each older line covers this many times the tasks of the one before
_MARKUP = re.compile(r"</?\w+>|[#*`]+")


def evict(
    history: History,
    decision: Decision,
    fold: Fold,
    tasks: Sequence[Task],
    options: EvictionOptions,
    count: CountTokens,
) -> None:
    """Replace whole turns with a user message, which holds only the user's words, and an assistant's records."""
    items = history.items
    span = range(fold.first, fold.end)
    remove_asides(items, decision, span)
    kept = _never_evicted(history, span)
    for at in span:
        if at not in kept:
            decision.edits[at] = Edit(Cause.EVICTION, omits=True)

    def add(after: int, kind: Kind, text: str) -> None:
        decision.add(after, Addition(Cause.EVICTION, kind, text, count(text), owner=fold.first))

    said = [at for at in span if items[at].kind is Kind.USER and at not in kept and items[at].text]
    opening = next((at for at in span if at not in kept), fold.first)
    add(
        opening,
        Kind.USER,
        _users_words(items, said, marker("earlier turns", ref_of(items, fold.first, fold.end)), options),
    )
    # A system message has to stand between a user's message and an assistant's.
    systems = [at for at in sorted(kept) if items[at].kind is Kind.SYSTEM and at > opening]
    for at in systems[:-1]:
        if items[at + 1].kind is not Kind.SYSTEM:
            add(at, Kind.ASSISTANT, "[omitted]")
            add(at, Kind.USER, "[omitted]")
    add(fold.end - 1, Kind.ASSISTANT, "\n".join(["[Record of those turns]", *_records(items, tasks, options)]))


def describe_work(items: Sequence[Item], first: int, end: int) -> str:
    """The files that were touched and the commands that worked, the latest of each."""
    files: dict[str, None] = {}
    commands: dict[str, None] = {}
    for at in reversed(range(first, end)):
        call = call_of(items, at) if items[at].kind is Kind.RESULT else None
        if call:
            files |= dict.fromkeys(filter(is_path, call.terms[:8]))
            if len(commands) < COMMANDS and not items[at].failed:
                commands |= dict.fromkeys(excerpt(command, 120) for command in call.commands[:1])
        if len(files) >= FILES and len(commands) >= COMMANDS:
            break
    parts = {"Files": ", ".join(list(files)[:FILES]), "Worked": "; ".join(commands)}
    return "".join(f"\n{name}: {text}" for name, text in parts.items() if text)


def _never_evicted(history: History, span: range) -> set[int]:
    """Instructions, the context that an agent opens with, and whatever the gateway does not understand."""
    items = history.items
    kept = {at for at in span if items[at].kind in (Kind.SYSTEM, Kind.OTHER)}
    opening = range(history.steps[0].first if history.steps else 0)
    kept |= {at for at in opening if at in span and items[at].text.startswith("<system-")}
    host = {items[at].text: at for at in span if items[at].kind is Kind.USER and is_agent_context(items[at].text)}
    kept |= set(host.values())
    # A result that comes outside any step belongs to a call that stays.
    late = {at for at in span if items[at].kind is Kind.RESULT and items[at].call_id}
    for step in history.steps:
        if step.first in span:
            late.difference_update(range(step.results, step.end))
            kept.update(() if step.whole else range(step.first, step.end))
    return kept | late


def _users_words(items: Sequence[Item], said: list[int], notice: str, options: EvictionOptions) -> str:
    """Every standing instruction, and as many whole messages as fit: one of them may be what the work is for."""

    def cost(age: int, at: int) -> float:
        """Low for a message that is short and recent, and whose words the model took up in its reply."""
        reply = next((item for item in items[at : at + 5] if item.kind is Kind.ASSISTANT), None)
        taken_up = len(items[at].words & reply.words) / (len(items[at].words) or 1) if reply else 0
        return len(items[at].text) * (age + 10) / (taken_up + 0.25) ** 2

    short = [(age, at) for age, at in enumerate(reversed(said)) if len(items[at].text) <= SHORT_MESSAGE_CHARACTERS]
    whole, room = set(), options.verbatim_tokens
    for _, at in sorted(short, key=lambda entry: cost(*entry)):
        if items[at].tokens <= room:
            room -= items[at].tokens
            whole.add(at)
    quoted = [
        part for at in said for part in ((items[at].text,) if at in whole else standing_instructions(items[at].text))
    ]
    # Of repeated words the last stay, since a later instruction overrides an earlier one.
    lines = reversed(dict.fromkeys(f"- {part}" for part in reversed(quoted)))
    heading = "From my messages in them, verbatim, oldest first. Requests were answered; standing instructions hold:"
    return "\n".join([notice, heading, *lines]) if quoted else notice


def _records(items: Sequence[Item], tasks: Sequence[Task], options: EvictionOptions) -> list[str]:
    lines, room, remaining = [], options.record_tokens, list(tasks)
    for write, share in ((_full_record, 0.4), (_brief_record, 0.0)):
        while remaining and (room > share * options.record_tokens):
            lines.append(write(items, remaining.pop()))
            room -= estimate_tokens(lines[-1])
    lines.extend(_group_records(items, remaining))
    return lines[::-1]


def _full_record(items: Sequence[Item], task: Task) -> str:
    outcome = task.summary or _plain(task.evidence, 300) or "interrupted before an answer"
    still_open = f"\nOpen: {task.open_question}" if task.open_question else ""
    return f"{_brief_record(items, task)}\nOutcome: {outcome}{describe_work(items, task.first, task.end)}{still_open}"


def _brief_record(items: Sequence[Item], task: Task) -> str:
    return f'- ref="{ref_of(items, task.first, task.end)}" Asked: {_plain(task.objective, 100)}'


def _group_records(items: Sequence[Item], tasks: list[Task]) -> Iterator[str]:
    size = GROWTH
    while tasks:
        group, tasks = tasks[-size:], tasks[:-size]
        ref = ref_of(items, group[0].first, group[-1].end)
        yield f'- ref="{ref}" {len(group)} earlier task(s), the first: {_plain(group[0].objective, 60)}'
        size *= GROWTH


def _plain(text: str, characters: int) -> str:
    return excerpt(_MARKUP.sub("", text), characters)


SHORT_MESSAGE_CHARACTERS = 1_200
WHOLE_MESSAGE_CHARACTERS = 240
LONGEST_SENTENCE = 500

_ALWAYS_AND_NEVER = (
    r"never|always|from now on|going forward|in (?:the )?future|every time|whenever|under no circumstances"
    r"|nunca|siempre|sempre|jamais|toujours|désormais|niemals|nie|immer|ab jetzt|nooit|altijd|никогда|всегда"
)
_UNSPACED = "不要|不得|禁止|必须|永远|始终|总是|以后|必ず|絶対|常に|しないで|今後|절대|항상|반드시|하지 마"
_COMMANDS = r"do not|don['’]?t|avoid|stop|remember|make sure|be sure|keep in mind|only use|use only|prefer"
_OPENS_AS_RULE = re.compile(
    rf"\W*(?:(?:please|and|but|also|important|note|rule)\W+)*(?:{_ALWAYS_AND_NEVER}|{_COMMANDS})\b", re.IGNORECASE
)
_HOLDS_RULE = re.compile(
    rf"\b(?:{_ALWAYS_AND_NEVER}|must|mustn['’]t|should(?: not|n['’]t)|not allowed|forbidden|off.limits|allergic"
    r"|(?<!\bi )(?<!\bwe )(?:do not|don['’]?t)|(?:i|we) (?:do not|don['’]?t) (?:want|like|use|eat)|(?:i|we) prefer"
    rf"|instead of|rather than|by default|call me|i meant|i said)\b"
    rf"|^\W*(?:no|nope|wrong|actually|correction)[,.:!]|{_UNSPACED}",
    re.IGNORECASE,
)
_ADDRESSES_RULE = re.compile(
    r"\byou (?:must|(?:should|may|can) ?(?:not|never|always|only))\b|\bmust (?:not|never|always)\b|from now on"
    r"|(?:[,;:]|\b(?:please|and|but)) (?:never|always|do not|don['’]t)\b",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z])|(?<=[。！？])|\n")
_FENCE = "```"


@lru_cache(maxsize=2_048)
def standing_instructions(message: str) -> tuple[str, ...]:
    """Verbatim. A long message is mostly pasted, so there only a sentence that plainly commands counts."""
    short = len(message) <= SHORT_MESSAGE_CHARACTERS
    prose = "\n".join(message.split(_FENCE)[::2])
    sentences = (sentence.strip() for sentence in _SENTENCE_END.split(prose))
    rules = tuple(
        sentence
        for sentence in sentences
        if (short or len(sentence) <= LONGEST_SENTENCE)
        and (_OPENS_AS_RULE.match(sentence) or (_HOLDS_RULE if short else _ADDRESSES_RULE).search(sentence))
    )
    # A correction such as "No. Use tabs." needs the sentences beside it.
    return (message.strip(),) if rules and len(message) <= WHOLE_MESSAGE_CHARACTERS else rules
