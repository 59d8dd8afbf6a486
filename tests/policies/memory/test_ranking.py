import pytest

from tests.support.memory import day
from trimtab.policies.memory.ranking import spans


@pytest.mark.parametrize(
    ("query", "inside", "outside"),
    [
        ("on 3 June, 2023", "2023-06-05", "2023-06-20"),
        ("on June 3rd 2023", "2023-06-03", "2022-06-03"),
        ("2023-06-03T10:00", "2023-06-03", "2023-03-06"),
        ("in May", "2022-05-20", "2022-08-01"),
        ("in Aprİl", "2022-04-20", "2022-08-01"),
        ("what broke yesterday?", "2024-02-09", "2024-02-01"),
    ],
)
def test_dates_are_read(query, inside, outside):
    found = spans(query, day("2024-02-10"))
    assert [any(start <= day(when) < end for start, end in found) for when in (inside, outside)] == [True, False]


@pytest.mark.parametrize("query", ["May I march on?", "on 31 February 2023", "0000-00-00 9999-12-31", "in decimal"])
def test_what_is_no_date_gives_no_span(query):
    assert spans(query, day("2024-02-10")) == []
