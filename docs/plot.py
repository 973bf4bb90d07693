# /// script
# dependencies = ["matplotlib>=3.9"]
# ///
"""Draw images/fraktur.svg from the first table of fraktur.md. Run it with `uv run docs/plot.py`."""

import re
from pathlib import Path

DOCS = Path(__file__).parent
INK, GREY, BLUE = "#1f2328", "#9aa4af", "#2563eb"


def error_rates() -> dict[str, tuple[float, ...]]:
    """Return each reader's CER in the original spelling, with the two ends of its interval."""
    table = re.search(r"\| 60 lines.*?\n\n", (DOCS / "fraktur.md").read_text(encoding="utf-8"), re.DOTALL)[0]
    rows = re.findall(r"^\| ([^|]+) \| ([\d.]+)% \(([\d.]+) to ([\d.]+)\)", table, re.MULTILINE)
    return {name: tuple(map(float, numbers)) for name, *numbers in rows}


def main() -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fraktur", "font.size": 11, "text.color": INK}
    figure, axes = pyplot.subplots(figsize=(7.6, 2.1), layout="constrained")
    for name, (rate, low, high) in error_rates().items():
        colour = BLUE if name == "Fine-tuned" else GREY
        axes.barh(name, rate, height=0.62, color=colour, xerr=[[rate - low], [high - rate]], ecolor=INK, capsize=3)
        axes.text(high + 0.8, name, f"{rate}%", va="center", fontweight="bold")
    axes.invert_yaxis()
    axes.set_xlim(0, 48)
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(decimals=0))
    axes.set_xlabel("Character error rate, with its 95% interval. Lower is better.", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.suptitle("granite-docling-258M on 60 Fraktur lines from 9 unseen books", fontsize=12)
    figure.savefig(DOCS / "images/fraktur.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
