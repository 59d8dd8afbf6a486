"""Draw bill against grounding for each mode and alternative.

trimtab replay --compare --json PATH... | python scripts/chart_tradeoff.py
"""

import json
from dataclasses import dataclass
from html import escape
from math import ceil, floor
from pathlib import Path
from typing import Any, TextIO

import click

WIDTH, HEIGHT = 720, 440
LEFT, RIGHT, TOP, BOTTOM = 64, 545, 70, 384
CHARACTER, LINE = 8.2, 16  # the room that a label takes
# A picture cannot see the page behind it, so every colour has a contrast of about 4:1 to both white and near-black.
INK = "#737d88"
COLOURS = {"mode": "#2a7de1", "alternative": "#c4620a", "baseline": INK}
LEGEND = {"mode": "trimtab", "alternative": "simulated alternative"}

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Axis:
    """In whole percent."""

    ticks: range
    start: float
    end: float

    def at(self, share: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return self.start + (100 * share - low) / (high - low) * (self.end - self.start)


def draw(report: dict[str, Any]) -> str:
    rows = report["strategies"]
    lowest, highest = min(row["grounded"] for row in rows), max(row["bill"] for row in rows)
    across, up = (5 if lowest > 0.6 else 20), 20 * ceil(highest / 1.6)
    x = Axis(range(max(across * floor((100 * lowest - 1) / across), 0), 101, across), LEFT, RIGHT)
    y = Axis(range(0, up * ceil((100 * highest + 5) / up) + 1, up), BOTTOM, TOP)
    points = [(x.at(row["grounded"]), y.at(row["bill"])) for row in rows]
    taken: list[Box] = [(left - 7, top - 7, left + 7, top + 7) for left, top in points]
    parts = [*_frame(x, y), *_heading(report)]
    for row, (left, top) in zip(rows, points, strict=True):
        label = f"{row['label']}: {row['bill']:.0%}"
        taken.append(box := _free_place(left, top, CHARACTER * len(label), taken))
        parts += [_mark(row["kind"], left, top), _text(box[0], box[3] - 4, label, COLOURS[row["kind"]], weight=600)]
    described = "; ".join(f"{row['label']}: bill {row['bill']:.0%}, grounded {row['grounded']:.1%}" for row in rows)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" role="img" '
            'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13">',
            f"<title>Bill against grounding</title><desc>{escape(described)}</desc>",
            *parts,
            "</svg>\n",
        ]
    )


def _frame(x: Axis, y: Axis) -> list[str]:
    parts = []
    for tick in y.ticks:
        top, style = y.at(tick / 100), 'stroke-dasharray="4 4"' if tick == 100 else 'opacity=".25"'
        parts.append(f'<path d="M{x.start} {top:.1f}H{x.end}" stroke="{INK}" {style}/>')
        parts.append(_text(LEFT - 8, top + 4, f"{tick}%", anchor="end"))
    for tick in x.ticks:
        left = x.at(tick / 100)
        parts.append(f'<path d="M{left:.1f} {TOP}V{BOTTOM}" stroke="{INK}" opacity=".25"/>')
        parts.append(_text(left, BOTTOM + 18, f"{tick}%", anchor="middle"))
    across = "Grounded: steps that needed nothing omitted (higher is better)"
    upwards = _text(-(TOP + BOTTOM) / 2, 14, "Bill, recalls included (lower is better)", anchor="middle")
    return [
        *parts,
        _text((x.start + x.end) / 2, BOTTOM + 42, across, anchor="middle"),
        f'<g transform="rotate(-90)">{upwards}</g>',
    ]


def _heading(report: dict[str, Any]) -> list[str]:
    source = "a generated sample" if report["sample"] else f"{report['conversations']:,} recorded conversations"
    parts = [_text(LEFT, 22, f"Bill against grounding, estimated on {source}", weight=600)]
    for at, (kind, name) in enumerate(LEGEND.items()):
        parts += [_mark(kind, LEFT + 6 + 90 * at, 44), _text(LEFT + 18 + 90 * at, 48, name)]
    return parts


def _free_place(left: float, top: float, width: float, taken: list[Box]) -> Box:
    """The nearest place beside a point that covers no other point or label."""
    places = [
        (start, top + shift - LINE / 2, start + width, top + shift + LINE / 2)
        for start in (left + 12, left - 12 - width)
        for shift in (0, LINE / 2, -LINE / 2, LINE + 2, -LINE - 2)
        if start >= LEFT and start + width <= WIDTH
    ]
    return min(places, key=lambda place: sum(_overlap(place, other) for other in taken))


def _overlap(one: Box, other: Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _mark(kind: str, left: float, top: float) -> str:
    """Shapes differ as well as colours."""
    if kind == "alternative":
        return f'<path d="M{left:.1f} {top - 7:.1f}l7 7-7 7-7-7z" fill="{COLOURS[kind]}"/>'
    paint = f'r="6" fill="{COLOURS[kind]}"' if kind == "mode" else f'r="9" fill="none" stroke="{INK}" stroke-width="2"'
    return f'<circle cx="{left:.1f}" cy="{top:.1f}" {paint}/>'


def _text(left: float, top: float, text: str, colour: str = INK, anchor: str = "start", weight: int = 400) -> str:
    style = f'fill="{colour}" text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{left:.1f}" y="{top:.1f}" {style}>{escape(text)}</text>'


@click.command(help=__doc__)
@click.argument("report", type=click.File(encoding="utf-8-sig"), default="-")
@click.option("--output", type=click.Path(path_type=Path), default=Path(__file__).parents[1] / "docs" / "tradeoff.svg")
def main(report: TextIO, output: Path) -> None:
    try:
        picture = draw(json.load(report))
    except (ValueError, LookupError, TypeError) as error:
        raise click.ClickException(f"this is not the output of `trimtab replay --json` ({error})") from error
    output.write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
