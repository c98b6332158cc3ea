"""Usage: chart.py TIMES.json CHART.svg. Draws what versus_cudnn.py wrote."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

SERIES = {"cuDNN": "#9e9e9e", "FlashAttention-3": "#555555", "dense": "#1f5fa8", "pages of 16": "#e08a1e"}
PANELS = (("prefill", "flops", 1e6, "TFLOP/s"), ("decode", "cache_bytes", 1e3, "GB/s"))


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(2, figsize=(8.5, 7.5), height_ratios=[10, 6], layout="constrained")
    for axes, (kind, work, scale, unit) in zip(panels, PANELS, strict=True):
        rows = [result for result in results if result["kind"] == kind]
        names = [name for name in SERIES if name in rows[0]["times_us"]]
        height = 0.8 / len(names)
        for index, name in enumerate(names):
            rates = [row[work] / row["times_us"][name] / scale for row in rows]
            places = [place - 0.4 + (index + 0.5) * height for place in range(len(rows))]
            label = f"attune, {name}" if name in rows[0]["plans"] else f"{name}, dense"
            axes.barh(places, rates, height, color=SERIES[name], label=label)
        axes.set_yticks(range(len(rows)), [row["shape"] for row in rows])
        axes.invert_yaxis()
        axes.set_xlabel(f"{kind}, {unit}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(sys.argv[2])


if __name__ == "__main__":
    main()
