"""The machine that a dump's side files describe, as far as they do."""

from __future__ import annotations

import re
from math import prod

from hlolint.topology.catalog import Preset, format_shape, presets_with
from hlolint.topology.fabrics import Grid, Link, Switch
from hlolint.topology.gpu_config import card_link, card_speed, number
from hlolint.topology.model import Topology

_MAX_AXIS = 1024
_USUAL_GPUS_IN_NODE = 8
_USUAL_NETWORK = Link("network", 50e9, slow=True)


def topology_from_dump(
    *,
    device_count: int,
    target_arguments: str | None = None,
    gpu_target_config: str | None = None,
    gpu_layout: tuple[str, int, int] | None = None,
) -> Topology | None:
    """Reads the texts of `target_arguments.txt` and `gpu_target_config.pbtxt`.

    `gpu_layout` is the card, the number of nodes and the GPUs in each. Without it, a GPU dump gives a machine with no
    fabric and the program's `device_count`. A CPU dump, or a damaged file, gives None.
    """
    if target_arguments:
        return _tpu(target_arguments, device_count)
    return _gpu(gpu_target_config or "", gpu_layout, device_count)


def _tpu(text: str, device_count: int) -> Topology | None:
    arguments = text.rpartition("tpu_topology_args")[2]
    hosts, per_host = _axes(arguments, "host_bounds"), _axes(arguments, "chips_per_host_bounds")
    version = re.search(r"\bversion: TPU_VERSION_(\w+)", arguments)
    if hosts is None or per_host is None or version is None:
        return None
    shape = tuple(_size(hosts, axis) * _size(per_host, axis) for axis in "xyz")
    if not all(1 <= size <= _MAX_AXIS for size in shape):
        return None
    wrap = tuple((_axes(arguments, "wrap") or {}).get(axis) == "true" for axis in "xyz")
    slices = max(1, len(re.findall(r"\bslice_info\b", text)))
    chip = f"{version[1]} {_string(arguments, 'variant')}".strip()
    preset = next((p for p in presets_with(f'"{chip}"') if chip in p.facts.get("dump_versions", ())), None)
    if preset:
        topology = _known_tpu(preset, shape, wrap, _string(arguments, "chip_config_name"))
    else:
        topology = Topology(
            f"tpu:{format_shape(shape)}",
            prod(shape),
            Grid(shape, wrap, (Link("ICI"),) * 3),
            network=Link("DCN", slow=True),
            node_noun="slice",
            description="Google TPU of a generation that has no preset",
        )
    # More devices than that can only mean that each core of a chip is a device.
    needed = -(-device_count // (slices * prod(shape)))
    if needed > topology.devices_per_chip == 1 and topology.speed:
        topology = topology._replace(speed=topology.speed.halved())
    topology = topology._replace(
        name=f"{topology.name}:{slices}" if slices > 1 else topology.name,
        nodes=slices,
        devices_per_chip=max(topology.devices_per_chip, min(needed, 2)),
        source="the dump's target_arguments.txt",
    )
    reserved = re.search(r"\breserved_hbm_usage_bytes: (\d{1,18})\n", text)
    if reserved and topology.device_memory and int(reserved[1]) < topology.device_memory:
        topology = topology._replace(device_memory=topology.device_memory - int(reserved[1]))
    if re.search(r"\btwist: true", arguments):
        return topology._replace(fabric=None, notes=("A twisted torus is not modelled.",), likely=topology)
    return topology


def _known_tpu(preset: Preset, shape: tuple[int, ...], wrap: tuple[bool, ...], config: str) -> Topology:
    assert isinstance(preset.topology.fabric, Grid)
    axes = len(preset.topology.fabric.shape) if shape[2] == 1 else 3
    # A compile without hardware records no wraparound unless it is asked to, whatever the slice has.
    topology = preset.slice(shape[:axes], wrap[:axes] if any(wrap) else preset.hardware_wrap(shape[:axes]))
    if (gib := preset.facts.get("gib_without_megacore")) and not config.startswith("megacore"):
        note = "Without megacore each chip is two devices, and each has half of its memory."
        speed = topology.speed.halved() if topology.speed else None
        return topology._replace(devices_per_chip=2, device_memory=int(gib * 2**30), notes=(note,), speed=speed)
    return topology


def _gpu(config: str, layout: tuple[str, int, int] | None, device_count: int) -> Topology | None:
    card = _string(config, "name") or _string(config, "device_description_str")
    size = re.search(r"\bdevice_memory_size: (\d{1,18})\n", config)
    memory = (int(size[1]) or None) if size else None
    if layout is None and not card and memory is None:
        return None
    card = card or (layout and layout[0]) or "GPU"
    cards = [p for p in presets_with("card =") if p.facts.get("card", "\0") in card]
    like = max(cards, key=lambda p: len(p.facts["card"])).topology if cards else None
    speed = like.speed if like else card_speed(config)
    if speed and (bandwidth := number(config, "memory_bandwidth")):  # cards of one name can differ in their memory
        speed = speed._replace(memory_bandwidth=bandwidth)
    devices = Topology(
        card,
        device_count,
        None,
        device_memory=memory,
        source="the dump's gpu_target_config.pbtxt",
        chip=like.chip if like else "",
        has_memory_pool=True,
        speed=speed,
    )
    if layout is None:
        return devices._replace(likely=_usual_machine(devices, like, config))
    _, nodes, per_node = layout
    # The dump shows the fast domains, but not what is inside one, nor the network's speed.
    link = like.fabric.link if like and isinstance(like.fabric, Switch) else card_link(config)
    network = like.network if like and like.network else _USUAL_NETWORK
    guess = f"The links are taken to be {link.name} and a network of 400 Gb/s for each GPU."
    return devices._replace(
        name=f"{nodes} x {per_node} {card}",
        chips_per_node=per_node,
        fabric=Switch(per_node, link),
        nodes=nodes,
        network=network._replace(name="network"),
        source="the dump's topology file",
        notes=(f"Link speeds are taken from {like.name}." if like else guess,),
    )


def _usual_machine(devices: Topology, like: Topology | None, config: str) -> Topology:
    if like is None:
        link, size = card_link(config), _USUAL_GPUS_IN_NODE
        name = f"{size} x {devices.name} on {link.name}"
        like = Topology(name, size, Switch(size, link), network=_USUAL_NETWORK)
    nodes = -(-devices.device_count // like.devices_per_node)
    return like._replace(name=f"{like.name}:{nodes}" if nodes > 1 else like.name, nodes=nodes, speed=devices.speed)


def _string(text: str, key: str) -> str:
    match = re.search(rf'\b{key}: "((?:[^"\\\n]|\\.)*)"', text)
    return match[1] if match else ""


def _axes(text: str, key: str) -> dict[str, str] | None:
    match = re.search(rf"\b{key}:? \{{([^{{}}]*)\}}", text)
    return dict(re.findall(r"\b([xyz]): (true|\d{1,6})\b", match[1])) if match else None


def _size(bounds: dict[str, str], axis: str) -> int:
    size = bounds.get(axis, "1")
    return int(size) if size.isdecimal() else 0
