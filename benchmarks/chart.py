"""Draws size against speed from the benchmark's JSON: python -m benchmarks.chart RESULTS PICTURE."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.models import TUNED
from hans.codec import LEVELS


def draw(results: Path, picture: Path) -> None:
    report = json.loads(results.read_text())
    tables, machine = report["tables"], f"{report['processor']} with {report['simd'].upper()}"
    title = TUNED if TUNED in tables else next(iter(tables))
    rows = [row for row in tables[title] if row["is_peer"] or row["codec"].removeprefix("hans ") in LEVELS]
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(f"{title}, one thread of {machine}: lower and further right is better")
    for axes, direction in zip(figure.subplots(1, 2, sharey=True), ("encode", "decode"), strict=True):
        peer_markers = iter("sv^<>DPXph*dH8")
        for row in rows:
            style = {"marker": next(peer_markers), "s": 40} if row["is_peer"] else {"color": "black", "s": 70}
            point = row[f"{direction}_gbps"], row["percent"]
            axes.scatter(*point, label=row["codec"] if row["is_peer"] else None, zorder=2, **style)
            if not row["is_peer"]:
                offset = (7, 4 if row["codec"].endswith("fastest") else -8)  # the two may lie close
                axes.annotate(row["codec"], point, xytext=offset, textcoords="offset points", weight="bold")
        axes.set(xlabel=f"{direction}, GB/s", xlim=(0, 1.32 * max(row[f"{direction}_gbps"] for row in rows)))
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("size, % of the original")
    figure.axes[1].legend(frameon=False, fontsize=9)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    draw(Path(sys.argv[1]), Path(sys.argv[2]))
