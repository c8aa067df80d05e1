import base64
import io

import numpy as np
import pytest
from lxml import html
from PIL import Image

from fedbook import sliders
from fedlib import InputError
from fedlib.report import figure, png_of


def draw(value):
    fig, ax = figure(height=1)
    ax.bar([0, 1], [1, value])
    return fig, f"<i>{value}"


def test_each_frame_is_its_own_figure_and_text_stays_text(monkeypatch):
    shown = []
    monkeypatch.setattr(sliders, "display", lambda data, raw: shown.append(data))
    sliders.slider('"<i>', [1, 4], draw, alt='"><i>', start=1)
    page = html.fromstring(shown[0]["text/html"])
    assert not page.xpath("//i")
    assert page.xpath("//label")[0].text_content() == '"<i> = 4'
    frames = page.find_class("frame")
    assert ["hidden" in frame.attrib for frame in frames] == [True, False]
    for value, frame in zip([1, 4], frames, strict=True):
        label, sentence = frame.get("data-label"), frame.text_content()
        assert (label, sentence) == (f'"<i> = {value}', f"<i>{value}")
        assert f"{label}. {sentence}" in shown[0]["text/plain"]
        packed = base64.b64decode(frame[0].get("src").split(",")[1])
        ours, true = (
            np.int16(Image.open(io.BytesIO(data)).convert("RGB"))
            for data in (packed, png_of(draw(value)[0]))
        )
        assert np.abs(ours - true).mean() < 1


@pytest.mark.parametrize(("values", "start"), [([1], 0), ([1, 2], 2), ([1, 2], -1)])
def test_a_slider_needs_somewhere_to_go(values, start):
    with pytest.raises(InputError, match="two or more values"):
        sliders.slider("K", values, draw, "Bars.", start)
