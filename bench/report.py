"""Tables of figures, and how each target fared."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple


class Outcome(NamedTuple):
    """A row of the summary."""

    work: str
    beside: str
    target: str
    reached: str
    met: bool


def at_least(work: str, beside: str, target: float, ratio: float) -> Outcome:
    form = "{:.0%}" if target < 1 else "{:.3g}x"
    return Outcome(work, beside, "at least " + form.format(target), form.format(ratio), ratio >= target)


def within(work: str, beside: str, target: float, ratio: float) -> Outcome:
    return Outcome(work, beside, f"within {target}x", f"{ratio:.2f}x", ratio <= target)


def spread(figures: Sequence[float], unit: float = 1e6, digits: int = 2) -> str:
    """The median, with the least and the greatest."""
    middle, least, greatest = (f"{x / unit:,.{digits}f}" for x in (median(figures), min(figures), max(figures)))
    return f"{middle} ({least}-{greatest})"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, so that it can go straight into the docs."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for cells in [header, ["-" * (width - 1) + ":" for width in widths], *rows]:
        print("|", " | ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)), "|", flush=True)


def print_summary(outcomes: Sequence[Outcome]) -> None:
    rows = [[each.work, each.beside, each.target, each.reached, verdict(each.met)] for each in outcomes]
    print_table("Summary", ["Work", "Beside", "Target", "Reached", "Verdict"], rows)
