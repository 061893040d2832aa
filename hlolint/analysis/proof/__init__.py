"""Proves that the partitioned stage computes what the original does, at any size, and finds a witness if it does not.

The original is read into terms. Each value of the partitioned stage is then described as a view of one: which of its
elements each device holds. A failed proof says nothing by itself. Only single elements that differ are reported.
"""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.proof.cones import is_shallow
from hlolint.analysis.proof.domain.per_device import per_device
from hlolint.analysis.proof.domain.splits import TileSplit, summed_groups
from hlolint.analysis.proof.flow import ArrayFlow
from hlolint.analysis.proof.proving import first_gap, first_missed, prove
from hlolint.analysis.proof.relating import Relation

if TYPE_CHECKING:
    from hlolint.analysis.proof.evidence import Allowance, Sampling, Space, Witness
    from hlolint.analysis.proof.sampling import is_right_from_the_inputs, sample_ops, sample_outputs
else:
    __getattr__ = lazy.exports(__name__, "evidence", "sampling")
