"""A module as a graph of values, with its calls, loops, devices, collectives and signature."""

from hlolint.graph.calls import Frame, call_chain, callers_first, running_computations
from hlolint.graph.collective_ops import (
    Collective,
    collective_sites,
    collectives,
    linked_devices,
    reducer_of,
    ring_bytes,
    transfer_pairs,
    written_pairs,
)
from hlolint.graph.devices import (
    DeviceGrid,
    annotated,
    declared_sharding,
    device_grid,
    group_mode,
    has_shardy_marks,
    is_for_shardy,
    is_users_mesh,
    open_dimensions,
)
from hlolint.graph.facts import fact
from hlolint.graph.loops import Runs, enclosing_loops, invariant_values, is_unchanged, runs_of, trip_count
from hlolint.graph.signature import Leaf, signature_of
from hlolint.graph.solver import Solver
from hlolint.graph.values import Loop, Value, ValueGraph, async_start, value_fact, value_graph
from hlolint.graph.walks import Search, walk
