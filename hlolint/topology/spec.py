"""Turns what follows `--topology` into a machine."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from hlolint.topology.model import Topology, TopologyError

if TYPE_CHECKING:
    from hlolint.topology.catalog import Preset

_MAX_DEVICES = 2**24


def load_topology(spec: str) -> Topology:
    """The machine that `PRESET[:SHAPE][:NODES]` or `FILE[:NODES]` names.

    A preset wins over a file of the same name, so a file in a dump cannot replace one.
    """
    topology = _from_preset(spec.strip().lower())
    if topology is None:
        from hlolint.topology.fabrics import Link
        from hlolint.topology.importers import exists, read_topology_file

        path = os.path.expanduser(spec)
        head, _, count = path.rpartition(":")
        if exists(path):
            topology = read_topology_file(path)
        elif exists(head):
            topology = read_topology_file(head)
            network = topology.network or Link("network", slow=True)
            topology = _with_nodes(topology._replace(network=network), count)
        else:
            raise TopologyError(_unknown(spec))
    if topology.device_count > _MAX_DEVICES:
        raise TopologyError(f"{spec} has more than {_MAX_DEVICES} devices")
    return topology


def is_preset(spec: str) -> bool:
    try:
        return _from_preset(spec.strip().lower()) is not None
    except TopologyError:
        return False


def _from_preset(spec: str) -> Topology | None:
    from hlolint.topology.catalog import find_preset, parse_shape

    name, *options = spec.split(":")
    preset = find_preset(name)
    if preset is None and (sized := re.fullmatch(r"(.+)-([0-9]+)", name)):
        preset = find_preset(sized[1])
        if preset is None or not preset.takes_shape:
            return None
        options.insert(0, _shape_of_size(preset, sized[1], sized[2]))
    if preset is None:
        return None
    topology = preset.topology
    if preset.takes_shape:
        shape = parse_shape(options.pop(0)) if options else None
        if shape is None:
            example = f"{topology.name}:{list(preset.facts['sizes'].values())[2]}"
            raise TopologyError(
                f"{topology.name} needs the shape of a slice in chips, as in `{example}`, "
                f"or `{example}:2` for two slices"
            )
        topology = preset.slice(shape)
    return _with_nodes(topology, ":".join(options)) if options else topology


def _shape_of_size(preset: Preset, family: str, size: str) -> str:
    """The default shape of a slice that is named as Google Cloud does, such as v5p-128."""
    sizes: dict[str, str] = preset.facts["sizes"]
    if size not in sizes:
        raise TopologyError(
            f"no default shape is known for {family}-{size} (only for sizes {', '.join(sizes)}); "
            f"give the shape in chips, as in `{preset.topology.name}:{list(sizes.values())[2]}`"
        )
    return sizes[size]


def _with_nodes(topology: Topology, count: str) -> Topology:
    noun = topology.node_noun
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", count):
        raise TopologyError(f"`{count}` is not a number of {noun}s; for two, write `{topology.name}:2`")
    nodes = int(count)
    if nodes > 1 and topology.network is None:
        raise TopologyError(f"{topology.name} has no network for collectives between {noun}s")
    name = f"{topology.name}:{nodes}" if nodes > 1 else topology.name
    return topology._replace(name=name, nodes=nodes)


def _unknown(spec: str) -> str:
    from hlolint.topology.catalog import near_names

    if os.sep in spec or re.search(r"\.(toml|txt|json)(:\d+)?$", spec):
        return f"{spec}: no such topology file"
    near = near_names(spec.strip().lower().partition(":")[0])
    hint = f" Did you mean {' or '.join(f'`{name}`' for name in near)}?" if near else ""
    return f"`{spec}` is neither a preset nor a file.{hint} `hlolint topology` lists the presets."
