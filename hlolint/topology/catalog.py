"""The machines that ship with hlolint: one TOML file each in `presets/`.

A preset file is an ordinary topology file with one more table, `[preset]`, which holds its other
names and, for TPUs, the rules that turn a slice shape into a grid.
"""

from __future__ import annotations

import re
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from hlolint.topology.fabrics import Grid
from hlolint.topology.model import Topology, TopologyError
from hlolint.topology.toml_format import parse_toml, topology_from_table

_FOLDER = Path(__file__).with_name("presets")


class Preset(NamedTuple):
    topology: Topology
    """One node, or the default slice."""
    facts: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return [self.topology.name, *self.facts.get("aliases", ())]

    @property
    def takes_shape(self) -> bool:
        return "largest_slice" in self.facts

    def slice(self, shape: tuple[int, ...], wrap: tuple[bool, ...] | None = None) -> Topology:
        """This TPU in the given shape, by default with the wraparound of the hardware."""
        grid = self.topology.fabric
        assert isinstance(grid, Grid)
        name = self.topology.name
        if wrap is None:
            self._check_shape(shape, grid)
            wrap = self.hardware_wrap(shape)
        return self.topology._replace(
            name=f"{name}:{format_shape(shape)}",
            chips_per_node=prod(shape),
            fabric=Grid(shape, wrap, grid.links[:1] * len(shape)),
        )

    def hardware_wrap(self, shape: tuple[int, ...]) -> tuple[bool, ...]:
        """Which axes of a real slice of this shape wrap around."""
        if cube := self.facts.get("wrap_cube"):
            return (all(size % cube == 0 for size in shape),) * len(shape)
        return tuple(size == self.facts["wrap_length"] for size in shape)

    def _check_shape(self, shape: tuple[int, ...], default: Grid) -> None:
        name, largest = self.topology.name, self.facts["largest_slice"]
        example = f"{name}:{format_shape(default.shape)}"
        if len(shape) != len(default.shape) or min(shape) < 1:
            raise TopologyError(
                f"a {name} slice has {len(default.shape)} axes of at least 1 chip, as in "
                f"`{example}`, not {format_shape(shape)}"
            )
        if prod(shape) > largest:
            raise TopologyError(
                f"a {name} slice has at most {largest} chips, not {prod(shape)}; "
                f"name several slices as in `{example}:2`"
            )


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def parse_shape(text: str) -> tuple[int, ...] | None:
    if re.fullmatch(r"[0-9]{1,6}(x[0-9]{1,6})+", text):
        return tuple(map(int, text.split("x")))
    return None


@cache
def preset_names() -> tuple[str, ...]:
    return tuple(sorted((path.stem for path in _FOLDER.glob("*.toml")), key=_natural_order))


def _text_of(name: str) -> str:
    return (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")


@cache
def load_preset(name: str) -> Preset:
    data = parse_toml(_text_of(name))
    facts = data.pop("preset", {})
    topology = topology_from_table(data, name)
    noun, has_memory_pool = facts.get("node_noun", "node"), facts.get("has_memory_pool", False)
    return Preset(topology._replace(node_noun=noun, chip=name, has_memory_pool=has_memory_pool), facts)


def all_presets() -> list[Preset]:
    return [load_preset(name) for name in preset_names()]


def presets_with(text: str) -> list[Preset]:
    """Those whose files have this text. The others are not parsed, which takes a millisecond for each."""
    return [load_preset(name) for name in preset_names() if text in _text_of(name)]


def find_preset(name: str) -> Preset | None:
    if name in preset_names():
        return load_preset(name)
    return next((preset for preset in all_presets() if name in preset.names), None)


def near_names(name: str) -> list[str]:
    """The presets that a misspelled or shortened name may stand for."""
    from difflib import get_close_matches

    owners = {alias: p.topology.name for p in all_presets() for alias in p.names}
    near = [alias for alias in owners if len(name) > 1 and name in alias]
    near = near or get_close_matches(name, owners, n=4, cutoff=0.6)
    return list(dict.fromkeys(owners[alias] for alias in near))[:5]


def larger_machines(topology: Topology, devices: int) -> list[str]:
    """Names of machines like this one that have at least that many devices."""
    preset = find_preset(topology.name.partition(":")[0])
    family = topology.name.partition(".")[0] + "."
    alike = [p.topology for p in all_presets() if p.topology.name.startswith(family)]
    if preset and preset.takes_shape:
        alike = [preset.slice(parse_shape(shape) or ()) for shape in preset.facts["sizes"].values()]
    fitting = [machine for machine in alike if machine.device_count >= devices]
    names = [min(fitting, key=lambda machine: machine.device_count).name] if fitting else []
    if topology.network or not preset:
        one_node = topology.name.removesuffix(f":{topology.nodes}")
        names.append(f"{one_node}:{-(-devices // topology.devices_per_node)}")
    return names


def _natural_order(name: str) -> list[str]:
    return [part.zfill(4) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
