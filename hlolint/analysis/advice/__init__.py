"""How to say "shard this" and "use this mesh" in the API that the user writes in."""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.advice.random_numbers import random_numbers_fix
from hlolint.analysis.advice.shardings import SAME_DEVICES_IN_JAX, Advice
from hlolint.analysis.advice.styles import frameworks_of, is_in_shard_map, styles_of

if TYPE_CHECKING:
    from hlolint.analysis.advice.meshes import MeshFix, MeshPlan, reordered_mesh, resized_mesh
else:
    __getattr__ = lazy.exports(__name__, "meshes")
