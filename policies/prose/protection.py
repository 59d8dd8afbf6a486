"""What no model may drop. Left alone, LLMLingua-2 turns "never delete the database" into "delete database"."""

import re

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
