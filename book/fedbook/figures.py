"""Figures of partitions and of training runs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patches import FancyBboxPatch, Rectangle
from matplotlib.ticker import MaxNLocator

from fedlib import Result
from fedlib.data import Corpus
from fedlib.report import PALETTE, figure

SETTING_NAMES = {"centralized": "Centralized", "iid": "IID", "non-iid": "Non-IID"}
# A setting has one colour and one marker, in every figure of the book.
SETTING_LOOKS: dict[str, dict[str, Any]] = {
    "centralized": {"color": PALETTE[0], "marker": "^"},
    "iid": {"color": PALETTE[2], "marker": "s"},
    "non-iid": {"color": PALETTE[1], "marker": "o"},
    "local": {"color": PALETTE[3], "marker": "v"},
}


def drawable(name: str, instead: str) -> str:
    """A reader's `name`, short and never maths; `instead` if the font lacks it."""
    font = get_font(findfont(FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return instead
    short = name if len(name) <= 22 else f"{name[:11]}…{name[-10:]}"
    return short.replace("$", r"\$")


def learning_curves(results: Sequence[Result], baseline: float | None = None) -> Figure:
    """Validation score by round: a panel for each start, a line for each setting.

    `baseline` is the score of always answering with the majority class.
    """
    starts = list(dict.fromkeys(result.config["init"] for result in results))
    fig, axes = figure(1, len(starts), sharey=True, squeeze=False)
    for ax, start in zip(axes[0], starts, strict=True):
        for result in (r for r in results if r.config["init"] == start):
            setting = result.config["setting"]
            label = SETTING_NAMES.get(setting, "Local")
            ax.plot(result.validation_curve(), label=label, **SETTING_LOOKS[setting])
        if baseline is not None:
            ax.axhline(baseline, color="black", ls=":", label="Majority class")
        ax.set(title=f"{start.capitalize()} start", xlabel="Round")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[0, 0].set_ylabel(f"Validation {results[0].test.metric}")
    handles, labels = axes[0, 0].get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))  # Seeds share their setting's look.
    fig.legend(once.values(), once, loc="outside lower center", ncols=4, frameon=False)
    return fig


def draw_partitions(
    partitions: Mapping[str, Mapping[str, Corpus]], languages: Sequence[str]
) -> Figure:
    """A tile for each training example, in the box of the client that holds it."""
    colors = dict(zip(languages, PALETTE, strict=False))
    fig, axes = figure(1, len(partitions), height=2.9, squeeze=False)
    for ax, (setting, shards) in zip(axes[0], partitions.items(), strict=True):
        width = 1 / len(shards)
        holder = "Model" if len(shards) == 1 else "Server: average"
        box = {"boxstyle": "round", "facecolor": "0.92", "edgecolor": "0.3"}
        ax.text(0.5, 0.92, holder, ha="center", va="center", bbox=box)
        for place, shard in enumerate(shards.values()):
            _draw_client(ax, shard, place * width, width, colors)
            middle = (place + 0.5) * width
            arrow = {"arrowstyle": "<->", "color": "black"}
            tip = (0.5 + (middle - 0.5) / 2.2, 0.87)
            ax.annotate("", tip, (middle, 0.66), arrowprops=arrow)
        ax.set(title=SETTING_NAMES[setting], xlim=(-0.04, 1.04), ylim=(0, 1))
        ax.axis("off")
    return fig


def _draw_client(
    ax: Any, shard: Corpus, left: float, width: float, colors: Mapping[str, str]
) -> None:
    frame: Any = {"boxstyle": "round,pad=0,rounding_size=0.02", "fill": False}
    ax.add_patch(FancyBboxPatch((left + 0.015, 0.02), width - 0.03, 0.63, **frame))
    columns = max(1, round(math.sqrt(len(shard.train) * width)))
    rows = math.ceil(len(shard.train) / columns)
    across, down = (width - 0.06) / columns, 0.6 / rows
    for index, example in enumerate(shard.train):
        x, y = left + 0.03 + index // rows * across, 0.035 + index % rows * down
        color = colors[example.language]
        ax.add_patch(Rectangle((x, y), across, down, fc=color, ec="white", lw=2))
        middle = (x + across / 2, y + down / 2)
        label = {"ha": "center", "va": "center", "color": "white", "weight": "bold"}
        ax.text(*middle, example.language, **label)
