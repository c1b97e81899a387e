"""Rewrites the tables of the page, and draws its chart."""

import re
from pathlib import Path

from tests.benchmarks import tables
from tests.benchmarks.chart import draw
from tests.benchmarks.results import Results

# `<!-- table: NAME -->` is followed by what the function NAME in tables.py returns.
_TABLE = re.compile(r"^(<!-- table: (\w+) -->\n)(?:\n?(?:\|.*\n)+)?", re.MULTILINE)


def with_tables(page: str, results: Results) -> str:
    def fill(marker: re.Match[str]) -> str:
        heading, *rows = getattr(tables, marker[2])(results)
        lines = [f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows)]
        return "".join([marker[1], "\n", *lines])

    return _TABLE.sub(fill, page)


def write_page(results: Results, page: Path) -> None:
    """Writes the page and the chart beside the results."""
    target = results.path.with_suffix(".md")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(with_tables(page.read_text(encoding="utf-8"), results), encoding="utf-8")
    draw(results, target.with_suffix(".svg"))
