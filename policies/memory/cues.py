"""What a query says about time."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

Span = tuple[float, float]

# People tell of an event for some days after it, and time zones blur a day's start.
TOLD_WITHIN = timedelta(days=8)
BLUR = timedelta(days=1)
YEARS_BACK = 10
MAX_DATES = 4

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?"
)
_WRITTEN = re.compile(
    rf"\b(?P<within>(?:in|of|during|last|since|early|late|mid)[ -])?(?:(?P<before>\d\d?)(?:st|nd|rd|th)? (?:of )?)?"
    rf"(?P<month>{_MONTH})\b\.?(?: (?P<after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(?P<year>\d{{4}})\b)?",
    re.IGNORECASE,
)
_ISO = re.compile(r"\b(\d{4})-(\d\d)-(\d\d)")
_DAYS_AGO = {"yesterday": (2, 0.25), "last week": (14, 1), "last month": (62, 7)}
_ASKS_WHEN = re.compile(r"\s*(?:when|how long|since when|(?:in |on )?(?:what|which) (?:year|month|day|date))\b", re.I)
_TELLS_WHEN = re.compile(r" (?:ago|last|next|since|recently|tomorrow|tonight|weekend|(?:week|month|year)s?)\b|day\b")


def spans(query: str, now: float) -> list[Span]:
    """The times at which what happened on the query's dates would have been told."""
    this_year = datetime.fromtimestamp(now, UTC).year
    dates = [(int(year), int(month), int(day)) for year, month, day in _ISO.findall(query)[:MAX_DATES]]
    # Alone, "may" and "march" are more often verbs.
    written = [match for match in _WRITTEN.finditer(query) if match[0].rstrip(".") != match["month"]]
    for match in written[:MAX_DATES]:
        month, day = _MONTHS.index(match["month"][:3].casefold()) + 1, int(match["before"] or match["after"] or 0)
        years = [int(match["year"])] if match["year"] else range(this_year - YEARS_BACK, this_year + 1)
        dates += [(year, month, day) for year in years]
    found = [
        (now - far * 86_400, now - near * 86_400) for cue, (far, near) in _DAYS_AGO.items() if cue in query.lower()
    ]
    for year, month, day in dates:
        with suppress(ValueError, OverflowError):
            start = datetime(year, month, day or 1, tzinfo=UTC)
            end = start + TOLD_WITHIN + timedelta(days=0 if day else 30)
            found.append(((start - BLUR).timestamp(), end.timestamp()))
    return found


def asks_when(query: str) -> bool:
    return bool(_ASKS_WHEN.match(query))


def tells_when(text: str) -> bool:
    return bool(_TELLS_WHEN.search(f" {text.lower()}"))
