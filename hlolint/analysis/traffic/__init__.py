"""What a program sends between devices, along which mesh axes, and over which links of its machine."""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.traffic.mesh_axes import MeshAxes
from hlolint.analysis.traffic.patterns import Pattern
from hlolint.analysis.traffic.table import (
    ASSUMED_ORDER,
    CollectiveRow,
    CollectiveTable,
    Traffic,
    collective_table,
    traffic_of,
)
from hlolint.analysis.traffic.transfers import Transfer, find_transfers

if TYPE_CHECKING:
    from hlolint.analysis.traffic.routing import Flow, Router, device_groups
else:
    __getattr__ = lazy.exports(__name__, "routing")
