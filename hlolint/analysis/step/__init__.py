"""The account of one step on one device: how often each op runs, and what it costs."""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.step.account import Step, step_of
from hlolint.analysis.step.flops import Product, product_of, products_of
from hlolint.analysis.step.forward import forward_flops, is_forward, phase_of, runs_in_frame
from hlolint.analysis.step.kernels import Kernel, launcher_of
from hlolint.analysis.step.pricing import Price

if TYPE_CHECKING:
    from hlolint.analysis.step.schedule import Span, Timeline, Wait
    from hlolint.analysis.step.table import SMALL_OPS, TimeRow, TimeTable, name_of, time_table, work_of
    from hlolint.analysis.step.totals import StepTotals, step_totals
else:
    __getattr__ = lazy.exports(__name__, "schedule", "totals", "table")
