"""The user's standing instructions and corrections, which outlive the task they were given in."""

import re
from functools import lru_cache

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
