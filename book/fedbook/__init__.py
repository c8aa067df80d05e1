"""What only the book uses. It builds on fedlib, which never imports it.

Here are the helpers that several chapters share. `study` serves chapters 13 to 15,
`clients` chapter 16, `bridge` Part III, and `site` the website and the PDF.
"""

from fedbook.figures import (
    SETTING_LOOKS,
    SETTING_NAMES,
    draw_partitions,
    drawable,
    learning_curves,
)
from fedbook.memory import smaller_settings
from fedbook.runs import recorded, refuse_unscored, score_table, variant
from fedbook.sliders import slider
