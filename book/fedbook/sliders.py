"""A slider over figures drawn in advance, so that moving it needs no kernel."""

import base64
import io
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from fedlib.errors import InputError
from fedlib.report import png_of, screen_width

_COLOURS = 64
# No ids and no globals, so any number of sliders can share a page.
_MOVE = (
    "const frames = this.closest('.slider').querySelectorAll('.frame');"
    "frames.forEach((frame, i) => frame.hidden = i != this.value);"
    "const label = frames[this.value].dataset.label;"
    "this.nextElementSibling.textContent = label;"
    "this.setAttribute('aria-valuetext', label);"
)
# JupyterLab strips scripts and styles from an untrusted notebook. The note then shows.
_NOTE = (
    "<style>.slider .untrusted {display: none}</style>"
    '<p class="untrusted">To move this slider, run its cell or trust the notebook.</p>'
)


def slider(
    name: str,
    values: Sequence[float],
    draw: Callable[[Any], tuple[Figure, str]],
    alt: str,
    start: int = 0,
) -> None:
    """Display `draw(value)`, a figure and a plain sentence, for the chosen value.

    `alt` describes the figure, and `start` is the position shown first. Tag the
    cell `tolerance-X`: nbval then compares the sentences, and not the pixels.
    """
    if len(values) < 2 or start not in range(len(values)):
        raise InputError("A slider needs two or more values, and a start among them.")
    labels = [f"{name} = {value:g}" for value in values]
    frames, lines = [], [alt]
    for position, (value, label) in enumerate(zip(values, labels, strict=True)):
        fig, sentence = draw(value)
        lines.append(f"{label}. {sentence}")
        described = escape(f"{label}. {alt}")
        frames.append(
            f'<div class="frame" data-label="{escape(label)}"'
            f"{'' if position == start else ' hidden'}>"
            f'<img src="{_address(fig)}" width="{screen_width(fig)}" '
            f'alt="{described}">'
            f"<p>{escape(sentence)}</p></div>"
        )
    control = (
        '<label style="display: flex; align-items: center; gap: 0.6em">'
        f'<input type="range" min="0" max="{len(values) - 1}" value="{start}" '
        f'aria-label="{escape(name)}" aria-valuetext="{escape(labels[start])}" '
        'autocomplete="off" style="flex: 0 0 50%; min-width: 0; height: 2em" '
        "data-lm-suppress-shortcuts "  # Or JupyterLab takes the arrow keys.
        f'oninput="{escape(_MOVE)}"><b>{escape(labels[start])}</b></label>'
    )
    page = (
        f'<div class="slider tex2jax_ignore mathjax_ignore">{control}{_NOTE}'
        f'<div aria-live="polite">{"".join(frames)}</div></div>'
    )
    display({"text/html": page, "text/plain": "\n".join(lines)}, raw=True)


def _address(fig: Figure) -> str:
    """A line drawing has few colours, and with few it takes a fifth of the bytes."""
    image = Image.open(io.BytesIO(png_of(fig))).convert("RGB")
    packed = io.BytesIO()
    few = image.quantize(_COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    few.save(packed, "webp", lossless=True)
    return f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
