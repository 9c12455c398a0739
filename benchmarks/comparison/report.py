"""Turn the times that `compare.py --json` wrote into Markdown tables and a chart."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from compare import Times, format_speedup, speedup
from engines import ENGINES


def print_table(times: Times) -> None:
    print(f"| ms | {' | '.join(ENGINES)} | Speed-up |\n|---|{'--:|' * (len(ENGINES) + 1)}")
    for case, row in times.items():
        columns = (f"{row[engine]:.3g}" if engine in row else "-" for engine in ENGINES)
        print(f"| {case.partition('/')[2]} | {' | '.join(columns)} | {format_speedup(row)} |")
    print()


def draw(groups: dict[str, Times], path: Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(
        1, len(groups), figsize=(12, 7), layout="constrained", squeeze=False
    )
    for panel, (group, times) in zip(panels[0], groups.items(), strict=True):
        ranked = sorted((ratio, case) for case, row in times.items() if (ratio := speedup(row)))
        names = [case.partition("/")[2] for _, case in ranked]
        ratios = [ratio for ratio, _ in ranked]
        bars = panel.barh(names, ratios, color=["#2a6fb0" if r >= 1 else "#c0392b" for r in ratios])
        panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"{group}: speed-up over the fastest peer", ymargin=0.01, xmargin=0.1)
        panel.tick_params(labelsize=8)
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path, nargs="+")
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    groups: dict[str, Times] = {}
    for path in args.times:
        for case, row in json.loads(path.read_text()).items():
            groups.setdefault(case.partition("/")[0], {})[case] = row
    for times in groups.values():
        print_table(times)
    if args.chart:
        draw(groups, args.chart)


if __name__ == "__main__":
    main()
