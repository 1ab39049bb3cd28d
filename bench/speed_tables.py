"""The figures of bench/speed.py, as they are saved, joined and printed."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

# Each table's heading, then its columns. One that no line fills is left out.
TABLES = {
    "speed": (
        "Speed",
        ["Work", "Plimsoll", "The hardware's limit", "Share", "`transformers`", "Best published"],
    ),
    "ratios": ("Saturated, one way against another", ["Work", "Tok/s", "Against", "Ratio"]),
    "gaps": (
        "The gap between a stream's tokens, in ms",
        ["Load", "Median", "99th percentile", "Longest", "A long prompt's first token"],
    ),
    "variants": (
        "Models, precisions and kernels, in tok/s and as shares of their limits",
        ["Engine", "One stream", "Prefill", "Batch"],
    ),
    "growth": (
        "Ten times the load",
        ["What grows", "Work", "Time", "Device memory", "Host memory", "Keeps pace"],
    ),
    "images": (
        "Images, in requests a second",
        ["Work", "Plimsoll", "`transformers`", "Ratio", "The hardware's limit, less the tower"],
    ),
    "cpu": (
        "On the CPU",
        ["Work", "Plimsoll", "llama.cpp", "Ratio", "Range", "The hardware's limit", "Share"],
    ),
}


@dataclass
class Line:
    """Cells of one line of a table, or without cells, a sentence above that table."""

    table: str
    title: str
    cells: dict[str, str] = field(default_factory=dict)
    subject: str = ""  # of a sentence, which a later one on the same subject replaces
    detail: str = ""  # shown only as it is measured
    row: str = ""

    def __str__(self) -> str:
        cells = [f"{column}: {cell}" for column, cell in self.cells.items()]
        return "; ".join(filter(None, [self.title, *cells, self.detail]))

    def append_to(self, path: Path) -> None:
        with path.open("a") as file:
            print(json.dumps(asdict(self)), file=file)


def load(paths: list[Path]) -> list[Line]:
    return [Line(**json.loads(text)) for path in paths for text in path.read_text().splitlines()]


def render_table(name: str, lines: list[Line], row_order: list[str]) -> str:
    heading, (first_column, *columns) = TABLES[name]
    sentences = {line.subject: line.title for line in lines if not line.cells}
    cells: dict[str, dict[str, str]] = {}
    for line in sorted(lines, key=lambda line: row_order.index(line.row)):
        if line.cells:
            cells.setdefault(line.title, {}).update(line.cells)
    if not cells:
        return ""
    columns = [column for column in columns if any(column in known for known in cells.values())]
    table = [[first_column, *columns], ["---", *["--:"] * len(columns)]]
    table += [[title, *(known.get(c, "") for c in columns)] for title, known in cells.items()]
    body = "\n".join(f"| {' | '.join(row)} |" for row in table)
    return "\n\n".join(filter(None, [f"### {heading}", " ".join(sentences.values()), body]))


def render(lines: list[Line], row_order: list[str]) -> str:
    tables = [
        render_table(name, [line for line in lines if line.table == name], row_order)
        for name in TABLES
    ]
    return "\n\n".join(filter(None, tables))
