import re
from pathlib import Path

from tests.policies.reduction.reducing import shown
from trimtab.policies.reduction import ReductionOptions


def test_the_example_that_opens_the_page_is_true():
    page = (Path(__file__).parents[3] / "docs" / "reduction.md").read_text()
    printed, sent = re.findall(r"```text\n(.*?)\n```", page, re.DOTALL)[:2]
    assert shown(printed.replace("\\e", "\x1b").replace("\\r", "\r"), ReductionOptions()) == sent
