"""The tables and findings of Weller et al. (2022), beside those of our study."""

from fedbook.study.display import show_paper_table, show_quoted
from fedbook.study.doses import arms_of
from fedbook.study.findings import FINDINGS, MARGINS, over_seeds, points, verdict
from fedbook.study.quoted import quoted
from fedbook.study.side_by_side import (
    our_tables,
    show_scores,
    show_verdicts,
    your_tables,
)
