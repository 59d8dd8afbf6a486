"""Drops the least informative words or sentences of long English prose, and nothing that carries an exact meaning.

A model only ranks. What is kept is cut from the original, so no model can respell it, and some words are never
dropped: left alone, LLMLingua-2 turns "never delete the database" into "delete database".
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Literal, NamedTuple, Protocol

from pydantic import Field

from trimtab.policies.options import Options
from trimtab.policies.reduction.content import is_diff, is_source


class ProseOptions(Options):
    enabled: bool = False
    method: Literal["llmlingua2", "self_information"] = "llmlingua2"
    rate: float = Field(default=0.6, gt=0, le=1, description="The share to keep of what is not protected.")
    min_chars: int = Field(default=2_400, ge=1, description="Texts with less prose than this are left alone.")
    max_chars: int = Field(default=60_000, ge=1, description="Longer texts are left alone: the models are slow.")
    llmlingua2_model: str = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
    self_information_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"


Span = tuple[int, int]

_NEGATION = re.compile(
    r"\b(?:no|not|never|none|nor|neither|nothing|nobody|nowhere|cannot|without|unless|except|hardly|scarcely|rarely"
    r"|seldom|barely|unable|instead|rather|(?:do|does|did|ca|wo|is|are|was)nt|(?:lack|fail|refus|avoid|prevent)\w{0,3}"
    r"|den(?:y|ies|ied))\b|n['’]t\b",
    re.IGNORECASE,
)
_OBLIGATION = re.compile(
    r"\b(?:must|should|shall|ought|always|please|required|forbidden|prohibited|(?:needs?|has|have) to|make sure"
    r"|be sure|you (?:will|may|can|are to)|your (?:task|job)|warning|caution|important)\b",
    re.IGNORECASE,
)
_VERBS = (
    "add|allow|answer|apply|ask|back|be|begin|build|call|change|check|choose|click|close|commit|configure|confirm|copy"
    "|create|delete|deploy|disable|do|download|edit|enable|ensure|enter|find|fix|follow|give|go|ignore|include|install"
    "|keep|leave|let|list|look|make|merge|move|note|open|pass|prefer|press|push|put|read|remember|remove|replace|reply"
    "|report|restart|return|review|run|save|see|select|send|set|start|stop|take|tell|test|treat|try|turn|type|update"
    "|use|verify|wait|write"
)
_LEAD_IN = r"(?:^|[,:;] )[\W_]{0,3}(?:(?:then|now|first|next|finally|also|just|only),? )?"
_KNOWN_VERB = re.compile(rf"{_LEAD_IN}(?:{_VERBS})\b", re.IGNORECASE)
# A statement seldom opens with one bare word and an article; an order with any verb does.
_VERB_AND_OBJECT = re.compile(r"[\W_]{0,3}([A-Za-z]+)(?<!ing)(?<!ed)(?<!ly) (?:the|an?|all|any|every|each|your|it)\s")
_OPENERS = re.compile(
    r"in|on|at|by|for|from|with|within|to|of|as|if|when|while|where|once|after|before|since|until|because|although"
    r"|though|but|and|or|yet|so|then|now|today|later|over|under|across|along|among|around|behind|beyond|near|through"
    r"|throughout|despite|like|all|both|even|only|such|what|how|why|is|was|are|were|inside|outside|between|perhaps",
    re.IGNORECASE,
)
_QUOTATION = re.compile(
    r"\"[^\"]*\"?|“[^”]*”?|«[^»]*»?|`+[^`]*`*|\[[^\[\]]*\]\([^\s()]*\)"
    r"|(?<!\w)['‘](?:[^'‘’]|(?<=\w)['’](?=\w))*+['’]"
)
_WORD = re.compile(r"\S+")
_PLAIN_WORD = re.compile(r"[a-z]+")
_NUMBER = re.compile(
    r"\d|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]{3,5}teen|twenty|thirty|forty"
    r"|fifty|sixty|seventy|eighty|ninety|(?:hundred|thousand|million|billion|dozen)s?|half|twice|first|second|third)\b",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"[_/\\@]|\w\.\w|[a-z][A-Z]|[A-Z]{2}|(?<!\w)--?[a-z]|\w\(")
# These turn a claim into a condition, a guess, a choice or a comparison.
_QUALIFIER = re.compile(
    r"if|or|only|but|until|before|after|may|might|could|would|more|less|fewer|few|least|most|than|all|some|almost"
    r"|nearly|about|over|under|above|below|against|whether|when|because|off"
)


def is_instruction(sentence: str) -> bool:
    if _OBLIGATION.search(sentence) or _KNOWN_VERB.search(sentence):
        return True
    opening = _VERB_AND_OBJECT.match(sentence)
    return bool(opening and not _OPENERS.fullmatch(opening[1]))


def stays_whole(sentence: str) -> bool:
    """A "not" is no use without what it denies, so the whole sentence is kept."""
    return bool(_NEGATION.search(sentence)) or is_instruction(sentence)


def may_drop_sentence(sentence: str) -> bool:
    exact = _NUMBER.search(sentence) or _IDENTIFIER.search(sentence) or _QUOTATION.search(sentence)
    return not exact and not stays_whole(sentence)


def quotations(text: str, start: int, end: int) -> list[Span]:
    """Quoted text, inline code and links. A quotation that is not closed runs to the end."""
    return [found.span() for found in _QUOTATION.finditer(text, start, end)]


def droppable_words(text: str, start: int, end: int) -> list[Span]:
    """The plain lower-case words of a sentence, except in quotations and beside numbers, where units stand."""
    if stays_whole(text[start:end]):
        return []
    quoted = {at for first, last in quotations(text, start, end) for at in range(first, last)}
    words = list(_WORD.finditer(text, start, end))
    numbers = {at + side for at, word in enumerate(words) if _NUMBER.search(word[0]) for side in (-1, 0, 1)}
    return [
        word.span()
        for at, word in enumerate(words)
        if _PLAIN_WORD.fullmatch(word[0])
        and not _QUALIFIER.fullmatch(word[0])
        and at not in numbers
        and word.start() not in quoted
    ]


_FENCE = re.compile(r"\s*(```+|~~~+)[\w +#-]*\s*")
_LIST_MARK = re.compile(r"(?:[-*•]|\d{1,3}[.)]) ")
_PROSE_START = re.compile(r"[\"“‘'(*_\[]{0,2}\w")
_CODE = re.compile(r"\t|[{}]|\": | \| |[=!<>]=|=>| = |;$|</|^\[[\"']|^\".*\",?$")
_INLINE_CODE = re.compile(r"`[^`]*`")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)[\"”')]?(\s+)(?=[\"“(]?[A-Z])")
_COMMON_WORDS = {"the", "of", "and", "to", "is", "was", "are", "were", "that", "with", "for", "it", "on", "by", "you"}
_MIN_WORDS, _MIN_COMMON_SHARE, _MAX_INSTRUCTION_SHARE = 8, 0.08, 0.3
_CHARS_PER_THE = 400  # ordinary English has one in about every hundred


def is_long_prose(text: str, options: ProseOptions) -> bool:
    """Whether the text holds enough prose to be worth a model's time, and is not code or a set of instructions."""
    if not options.min_chars <= len(text) <= options.max_chars:
        return False
    if text.count(" the ") < options.min_chars // _CHARS_PER_THE or is_diff(text) or is_source(text):
        return False
    found = [text[start:end] for start, end in sentences(text)]
    if sum(map(len, found)) < options.min_chars:
        return False
    return sum(map(is_instruction, found)) <= _MAX_INSTRUCTION_SHARE * len(found)


def sentences(text: str) -> Iterator[Span]:
    """A quotation of several sentences stays within one."""
    for start, end in _paragraphs(text):
        words = text[start:end].lower().split()
        if len(words) < _MIN_WORDS or sum(word in _COMMON_WORDS for word in words) < _MIN_COMMON_SHARE * len(words):
            continue
        quoted = {at for first, last in quotations(text, start, end) for at in range(first, last)}
        for boundary in _SENTENCE_END.finditer(text, start, end):
            if boundary.start(1) not in quoted:
                yield start, boundary.start(1)
                start = boundary.end()
        yield start, end


def _paragraphs(text: str) -> Iterator[Span]:
    """Runs of unindented lines outside code fences. A list item is a paragraph of its own."""
    fence, at, start, end = "", 0, None, 0
    for line in text.split("\n"):
        if rule := _FENCE.fullmatch(line.rstrip()):
            fence = rule[1] if not fence else "" if rule[1].startswith(fence) else fence
        mark = _LIST_MARK.match(line)
        indent = mark.end() if mark else 0
        is_prose = not fence and _PROSE_START.match(line, indent) and not _looks_like_code(line)
        if start is not None and (mark or not is_prose):
            yield start, end
            start = None
        if is_prose:
            start, end = at + indent if start is None else start, at + len(line.rstrip())
        at += len(line) + 1
    if start is not None:
        yield start, end


def _looks_like_code(line: str) -> bool:
    return _CODE.search(_INLINE_CODE.sub("", line.rstrip())) is not None


_MIN_GAIN = 0.05


class ScoredToken(NamedTuple):
    start: int
    end: int
    score: float


class TokenScorer(Protocol):
    def score(self, text: str) -> list[ScoredToken]:
        """The tokens of a text of any length, in order. The higher the score, the more is lost with the token."""


def compress_prose(text: str, scorer: TokenScorer, options: ProseOptions) -> str | None:
    """The shorter text, without a marker, or None where too little would be gained."""
    if not is_long_prose(text, options):
        return None
    drop = drop_words if options.method == "llmlingua2" else drop_sentences
    shorter = drop(text, scorer, options.rate)
    return shorter if len(shorter) <= (1 - _MIN_GAIN) * len(text) else None


def drop_words(text: str, scorer: TokenScorer, rate: float) -> str:
    return _drop(text, scorer, rate, lambda start, end: droppable_words(text, start, end))


def drop_sentences(text: str, scorer: TokenScorer, rate: float) -> str:
    def droppable(start: int, end: int) -> list[Span]:
        is_sentence = text[end - 1] in ".!?"  # and not a heading, or the lead-in of a list
        return [(start, end)] if is_sentence and may_drop_sentence(text[start:end]) else []

    return _drop(text, scorer, rate, droppable)


def _drop(text: str, scorer: TokenScorer, rate: float, droppable: Callable[[int, int], list[Span]]) -> str:
    """The model reads the prose alone, as one text, so that it notices what was said before."""
    prose: list[str] = []
    shifts: dict[Span, int] = {}  # from a place in the text to the same place in the prose
    length = 0
    for start, end in sentences(text):
        shifts |= dict.fromkeys(droppable(start, end), length - start)
        prose.append(text[start:end])
        length += end - start + 1
    if not shifts:
        return text
    tokens = scorer.score(" ".join(prose))
    starts, ends = [token.start for token in tokens], [token.end for token in tokens]

    def worth(span: Span) -> float:
        within = tokens[bisect_right(ends, span[0] + shifts[span]) : bisect_left(starts, span[1] + shifts[span])]
        return fmean(token.score for token in within) if within else float("inf")

    allowance = (1 - rate) * sum(end - start for start, end in shifts)
    dropped = []
    for start, end in sorted(shifts, key=worth):
        if (allowance := allowance - (end - start)) < 0:
            break
        dropped.append((start, end))
    return _without(text, sorted(dropped))


def _without(text: str, spans: list[Span]) -> str:
    kept, at = [], 0
    for start, end in spans:
        kept.append(text[at:start])
        at = end + text.startswith(" ", end)
    return "".join([*kept, text[at:]])
