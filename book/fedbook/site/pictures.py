"""Draw the three main results: `python -m fedbook.site.pictures FOLDER`.

Each file records the numbers that it shows, so a test can tell when it is stale.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fedbook import SETTING_LOOKS, recorded
from fedlib.report import PALETTE, figure
from fedlib.theory import gaussian_mean, simulate_gap

FOLDER = "book/pictures"
_PANELS = ["law", "pretraining", "one-round"]
FILES = {f"{name}.png": [name] for name in _PANELS} | {"results.png": _PANELS[:2]}
_EXAMPLES = 10
_CORPORA = {"sib200": "SIB-200", "plone": "Plone", "afrisenti": "AfriSenti"}
# Each bar's words, and the setting whose colour it has.
_BARS = {
    "centralized": ("Data pooled", "centralized"),
    "iid": ("Federated, languages mixed", "iid"),
    "non-iid": ("Federated, one language a client", "non-iid"),
    "n-grams alone": ("A client's own n-grams", None),
    "head alone": ("A client's own head", "local"),
    "shared head": ("The shared head, after one round", "non-iid"),
}


def numbers() -> dict[str, dict[str, Any]]:
    """What each panel shows. The first is computed now, and the others recorded."""
    heads: dict[str, float] = {}
    for corpus, found in recorded("one-round")["corpora"].items():
        scores = found["baselines"] | {"shared head": found["runs"]["head"]["test"]}
        heads |= {f"{_CORPORA[corpus]}, {name}": x for name, x in scores.items()}
    return dict(zip(_PANELS, [_law(), _perplexities(), heads], strict=True))


def draw_pictures(root: Path) -> None:
    shown = numbers()
    for name, panels in FILES.items():
        fig, axes = figure(1, len(panels), squeeze=False)
        fig.set_size_inches(4 * len(panels), 3.7)
        for ax, panel in zip(axes[0], panels, strict=True):
            if panel == "law":
                _draw_law(ax, shown[panel])
            elif panel == "pretraining":
                _draw_bars(ax, shown[panel], [*_BARS][:3], "%.0f")
                ax.set_title("Pretraining makes federation cheaper")
                ax.set_xlabel("Millions of tokens of pretraining")
                ax.set_ylabel("Test perplexity (lower is better)")
            else:
                _draw_bars(ax, shown[panel], [*_BARS][3:], "%.1f")
                ax.set_title("One round shows if federating pays")
                ax.set(ylabel="Test accuracy (%)", yticks=range(0, 81, 20))
        record = json.dumps({panel: shown[panel] for panel in panels})
        fig.savefig(root / FOLDER / name, dpi=180, metadata={"Description": record})


def _law() -> dict[str, Any]:
    nodes = [1, 2, 4, 8, 16, 32, 64]
    gap, old, new = zip(*(gaussian_mean(_EXAMPLES, k) for k in nodes), strict=True)
    problem: tuple[Any, Any, Any] = (
        lambda rng, rows: rng.standard_normal(rows),
        lambda samples, rng: samples.mean(axis=1),
        lambda w, z: (w - z) ** 2,
    )
    runs = [simulate_gap(*problem, _EXAMPLES, k, trials=2000, seed=k) for k in nodes]
    simulated = [run.gap.value for run in runs]
    return {"nodes": nodes, "gap": gap, "old": old, "new": new, "simulated": simulated}


def _perplexities() -> dict[str, float]:
    seeds = defaultdict(list)
    for run in recorded("pretraining")["runs"]:
        seeds[run["pretraining_tokens"], run["arm"]].append(run["test"]["average"])
    return {f"{n / 1e6:.2g}, {a}": np.mean(x) for (n, a), x in sorted(seeds.items())}


def _draw_law(ax: Axes, law: dict[str, Any]) -> None:
    nodes = law["nodes"]
    old, new = r"Usual bound, $1/\sqrt{K}$", "Per-node bound, $1/K$"
    ax.loglog(nodes, law["old"], "--", color=PALETTE[1], label=old)
    ax.loglog(nodes, law["new"], "-.", color=PALETTE[0], label=new)
    ax.loglog(nodes, law["gap"], color="black", lw=1, label="Exact gap")
    ax.loglog(nodes, law["simulated"], "o", color=PALETTE[2], label="Simulated")
    ax.set_xticks(nodes, labels=nodes)
    ax.set_xticks([], minor=True)
    ax.set(xlabel="Models averaged, $K$", ylabel="Expected generalization gap")
    ax.set(title="Averaging divides the gap by $K$", ylim=(min(law["gap"]) / 3, None))
    ax.legend(frameon=False, loc="lower left", fontsize=9)


def _draw_bars(ax: Axes, scores: Any, kinds: list[str], fmt: str) -> None:
    groups = list(dict.fromkeys(bar.partition(", ")[0] for bar in scores))
    spots = np.arange(len(groups))
    for place, kind in enumerate(kinds):
        label, setting = _BARS[kind]
        color = SETTING_LOOKS[setting]["color"] if setting else "0.6"
        heights = [scores[f"{group}, {kind}"] for group in groups]
        bars = ax.bar(spots + 0.3 * (place - 1), heights, 0.28, fc=color, label=label)
        ax.bar_label(bars, fmt=fmt, padding=2, fontsize=9)
    ax.set_xticks(spots, labels=groups)
    ax.set_ylim(0, 1.42 * max(scores.values()))
    ax.grid(axis="x", visible=False)
    ax.legend(frameon=False, loc="upper left", fontsize=9)


if __name__ == "__main__":
    draw_pictures(Path(sys.argv[1]))
