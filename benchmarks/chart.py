"""Draw docs/speed.svg from the tables in docs/performance.md: python -m benchmarks.chart"""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
WIDTH, LABEL_WIDTH, BAR_UNIT, ROW_HEIGHT = 760, 215, 140, 24


def first_table(heading: str) -> list[dict[str, str]]:
    section = (DOCS / "performance.md").read_text().partition(f"\n## {heading}\n")[2]
    [table, *_] = re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return [dict(zip(names, row)) for row in rows]


def panel(top: int, title: str, colour: str, bars: dict[str, str]) -> tuple[list[str], int]:
    """The shapes of one group of bars, and where the next may start."""
    shapes, y = [f'<text x="12" y="{top}" font-weight="bold">{title}</text>'], top + 12
    for label, ratio in bars.items():
        length = round(float(ratio) * BAR_UNIT)
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length}" height="{ROW_HEIGHT - 6}" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 6}" y="{y + 14}">{ratio}x</text>',
        ]
        y += ROW_HEIGHT
    peer = LABEL_WIDTH + BAR_UNIT
    shapes += [
        f'<path d="M{peer} {top + 8} V{y}" stroke="#111827" stroke-dasharray="3 3"/>',
        f'<text x="{peer}" y="{y + 13}" text-anchor="middle" font-size="11">the peer</text>',
    ]
    return shapes, y + 42


def main() -> None:
    cpu = {row["model"]: row["x fastest"] for row in first_table("CPU") if row["threads"] == "1"}
    cuda = {row["model"]: row["ratio"] for row in first_table("CUDA") if row["precision"] == "float16"}
    upper, y = panel(
        24, "Xeon, one thread, float32: against the fastest of ONNX Runtime, OpenVINO and MNN", "#60a5fa", cpu
    )
    lower, y = panel(y, "H100, float16: against torch.compile with a CUDA graph", "#4ade80", cuda)
    size = f'width="{WIDTH}" height="{y - 20}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#111827">'
    (DOCS / "speed.svg").write_text("\n".join([opening, f'<rect {size} fill="white"/>', *upper, *lower, "</svg>", ""]))


if __name__ == "__main__":
    main()
