"""Rows as a Markdown table that also reads well in a terminal."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from bench.harness import Row

_HEADINGS = ("Workload", "Size", "Ours", "Compared with", "Ratio", "Target", "Met", "Floor")
_IS_NUMBER = (False, False, True, False, True, True, False, True)


def render(rows: Iterable[Row]) -> str:
    """Rows of one workload and size are rounds, and become one line of medians."""
    rounds = defaultdict(list)
    for row in rows:
        rounds[row.workload, row.size].append(row)
    lines = [_HEADINGS, *map(_cells, rounds.values())]
    columns = [(max(map(len, cells)), right) for *cells, right in zip(*lines, _IS_NUMBER, strict=True)]
    lines.insert(1, tuple("-" * (width - 1) + (":" if right else "-") for width, right in columns))
    pattern = "".join(f"| {{:{'>' if right else '<'}{width}}} " for width, right in columns) + "|"
    return "\n".join(pattern.format(*line) for line in lines)


def _cells(rounds: list[Row]) -> tuple[str, ...]:
    row, ours = rounds[0], median(each.ours for each in rounds)
    others = sorted((median(each.others[name] for each in rounds), name) for name in row.others)
    ratio = ours / others[0][0]
    return (
        f"`{row.workload}`",
        row.size,
        f"{_number(ours)} {row.unit}",
        "; ".join(f"{name}: {_number(figure)} {row.unit}" for figure, name in others),
        f"{ratio:.2f}",
        "" if row.target is None else f"{row.target:.2f}",
        "" if row.target is None else "yes" if ratio <= row.target else "**no**",
        "" if row.floor is None else f"{median(each.floor for each in rounds) / others[0][0]:.2f}",
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
