"""What the devices along a mesh axis hold or compute alike, and where the program lost that axis."""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.copies.alike import first_array, runs_along
from hlolint.analysis.copies.arguments import ArgumentUse, of_each_kind
from hlolint.analysis.copies.mesh_use import ONE_SLICE, MeshUse, mesh_use_of, named
from hlolint.analysis.copies.repeats import Repeat, repeats_of

if TYPE_CHECKING:
    from hlolint.analysis.copies.constraints import Constraint, Constraints
    from hlolint.analysis.copies.losses import Loss, loss_of
else:
    __getattr__ = lazy.exports(__name__, "constraints", "losses")

__all__ = [
    "ONE_SLICE",
    "ArgumentUse",
    "Constraint",
    "Constraints",
    "Loss",
    "MeshUse",
    "Repeat",
    "first_array",
    "loss_of",
    "mesh_use_of",
    "named",
    "of_each_kind",
    "repeats_of",
    "runs_along",
]
