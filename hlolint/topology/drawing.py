"""Machines as plain ASCII text, at most 80 columns wide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from textwrap import wrap

from hlolint.topology.catalog import all_presets
from hlolint.topology.fabrics import Grid, Link, Switch, Wiring
from hlolint.topology.model import Speed, Topology
from hlolint.units import format_memory, format_seconds, format_speed
from hlolint.wording import plural

_WIDTH = 78
_MOST_COLUMNS = 8
_MOST_PLANES = 2
_HOW_TO_NAME = """\
Add :N for several nodes or slices: dgx-h100:4, tpu-v5e:16x16:2. A TPU's SHAPE
counts chips; Google Cloud's names, such as v5p-128, work too. For any other
machine, give a TOML file, or the saved output of `neuron-ls` or
`nvidia-smi topo -m`. `hlolint topology NAME` draws one."""


def describe(topology: Topology) -> str:
    """The machine's figures, a picture of one node, and where the figures come from."""
    lines = [f"{topology.name}: {topology.description}".rstrip(": "), ""]
    facts = [("size", size_in_words(topology))]
    if topology.device_memory:
        facts.append(("memory", f"{format_memory(topology.device_memory)} a device"))
    if topology.speed:
        facts += _speed_facts(topology.speed)
    facts += [("link", line) for line in _link_lines(topology)]
    lines += _labelled(facts)
    if picture := draw(topology):
        lines += ["", *(f"  {line}".rstrip() for line in picture.splitlines())]
    notes = [("note", note) for note in topology.notes]
    if topology.needs_ring and topology.chips_per_node > 1:
        notes.insert(0, ("note", "A group may fail unless its own cores form a ring."))
    if topology.source:
        notes.append(("source", topology.source))
    if topology.speed and topology.speed.source:
        notes.append(("source", f"For the device's speed: {topology.speed.source}"))
    return "\n".join([*lines, "", *_labelled(notes)]).rstrip()


def _speed_facts(speed: Speed) -> list[tuple[str, str]]:
    kinds: dict[float, list[str]] = defaultdict(list)
    for kind, flops in speed.peak_flops.items():
        kinds[flops].append(kind)
    peaks = ", ".join(f"{'/'.join(names)} {flops / 1e12:.4g}" for flops, names in kinds.items())
    shares = f"{speed.compute_efficiency:.0%} of the FLOP/s and {speed.memory_efficiency:.0%} of the memory's speed"
    return [
        ("peak", f"TFLOP/s a device: {peaks}"),
        ("peak", f"{format_speed(speed.memory_bandwidth)} to memory"),
        ("kernel", f"reaches {shares}, and takes {format_seconds(speed.launch_seconds)} to launch"),
    ]


def list_presets() -> str:
    lines = [f"{'name':<20}{'devices':>9}{'memory':>11}  machine"]
    for preset in all_presets():
        machine = preset.topology
        name = f"{machine.name}:SHAPE" if preset.takes_shape else machine.name
        devices = f"{machine.devices_per_chip} a chip" if preset.takes_shape else str(machine.device_count)
        lines.append(f"{name:<20}{devices:>9}{format_memory(machine.device_memory or 0):>11}  {machine.description}")
    return "\n".join([*lines, "", _HOW_TO_NAME])


def size_in_words(topology: Topology) -> str:
    levels = []
    if topology.nodes > 1:
        levels.append(plural(topology.nodes, topology.node_noun))
    if topology.devices_per_chip > 1:
        levels.append(plural(topology.chips_per_node, "chip"))
    last = topology.devices_per_chip if topology.devices_per_chip > 1 else topology.chips_per_node
    total = plural(topology.device_count, "device")
    return f"{total} ({' of '.join(levels)} of {last})" if levels else total


def draw(topology: Topology, marked: Collection[int] | None = None) -> str:
    """One node. With `marked`, only those chips are in brackets."""
    fabric = topology.fabric
    if fabric is None:
        return ""
    width = len(str(fabric.chips - 1))
    cells = [
        f"[{chip:>{width}}]" if marked is None or chip in marked else f" {chip:>{width}} "
        for chip in range(fabric.chips)
    ]
    if isinstance(fabric, Switch):
        lines = _draw_switch(fabric, cells)
    elif isinstance(fabric, Wiring):
        lines = _draw_wiring(fabric, cells)
    elif len(fabric.shape) == 1 and fabric.wrap[0] and 3 < fabric.chips <= 2 * _MOST_COLUMNS:
        lines = _draw_ring(cells)
    else:
        lines = _draw_grid(fabric, cells)
    if marked is None:
        lines += ["", *wrap(_caption(topology), _WIDTH - 2)]
    return "\n".join(line.rstrip() for line in lines)


def format_ranges(numbers: Iterable[int], most: int = 8) -> str:
    """Such as "0-3, 8, 10"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(words if len(words) <= most else [*words[: most - 2], "...", words[-1]])


def _caption(topology: Topology) -> str:
    per_chip, noun = topology.devices_per_chip, topology.node_noun
    caption = "Each box is a device."
    if per_chip > 1:
        caption = f"Each box is a chip; device d is on chip d // {per_chip}."
    fabric = topology.fabric
    if isinstance(fabric, Grid) and len(fabric.shape) > 1:
        wrapped = [_axis_name(axis) for axis, wraps in enumerate(fabric.wrap) if wraps]
        caption += f" Wraparound: {', '.join(wrapped) or 'none'}."
    if topology.nodes > 1:
        first = topology.devices_per_node
        caption += f" This is {noun} 0 of {topology.nodes}; {noun} 1 starts at device {first}."
    return caption


def _axis_name(axis: int) -> str:
    return "xyz"[axis] if axis < 3 else f"axis {axis}"


def _link_lines(topology: Topology) -> list[str]:
    def line(link: Link, scope: str) -> str:
        speed = f"{link.name}, {format_speed(link.bandwidth)}"
        return f"{speed} {scope}, one way; {link.efficiency:.0%} is reached" if link.bandwidth else speed

    fabric, lines = topology.fabric, []
    chip = "a chip" if topology.devices_per_chip > 1 else "a device"
    if isinstance(fabric, Switch):
        lines.append(line(fabric.link, chip))
    elif isinstance(fabric, Grid) and len(set(fabric.links)) > 1:
        lines += [line(k, f"a link along {_axis_name(a)}") for a, k in enumerate(fabric.links)]
    elif isinstance(fabric, Grid) and fabric.chips > 1:
        lines.append(line(fabric.links[0], "a link"))
    elif isinstance(fabric, Wiring):
        lines += [line(link, "a pair") for _, _, link in fabric.direct]
        lines += [line(fabric.bus, chip)] if fabric.bus else []
        lines += [line(island.uplink, "shared") for island in fabric.islands]
    if topology.network:
        name = f"{topology.network.name} between {topology.node_noun}s"
        lines.append(line(topology.network._replace(name=name), chip))
    return list(dict.fromkeys(lines))


def _draw_switch(switch: Switch, cells: list[str]) -> list[str]:
    shown = _elide(cells)
    top = "  ".join(shown)
    stems = "  ".join(("|" if "." not in cell else "").center(len(cell)) for cell in shown)
    return [top, stems, f" {switch.link.name} switch ".center(len(top), "=")]


def _draw_ring(cells: list[str]) -> list[str]:
    half, width = (len(cells) + 1) // 2, len(cells[0])
    top = "---".join(cells[:half])
    back = cells[half:][::-1]
    if len(back) < half:
        back.append("+".rjust(width // 2 + 1, "-"))
    margin = " " * (width // 2)
    return [top, f"{margin}|".ljust(len(top) - width) + f"{margin}|", "---".join(back)]


def _draw_grid(grid: Grid, cells: list[str]) -> list[str]:
    columns, rows = grid.shape[0], grid.shape[1] if len(grid.shape) > 1 else 1
    planes, width = grid.chips // (columns * rows), len(cells[0])
    side = "<-" if grid.wrap[0] and columns > 2 else ""
    lines = []
    for plane in range(min(planes, _MOST_PLANES)):
        if planes > 1:
            lines += ["", f"z = {plane}"] if plane else ["z = 0"]
        shown_columns = _elide(cells[:columns])
        stems = " " * len(side) + "  ".join(
            (" " * (width // 2) + ("|" if "." not in cell else " ")).ljust(width) for cell in shown_columns
        )
        wraps = rows > 2 and grid.wrap[1]
        lines += [stems.replace("|", "^")] if wraps else []
        for row in range(rows):
            first = (plane * rows + row) * columns
            if rows > _MOST_COLUMNS and 2 < row < rows - 1:
                lines += [stems.replace("|", ":")] if row == 3 else []
                continue
            if row and not lines[-1].endswith(stems.replace("|", ":")):
                lines.append(stems)
            lines.append(side + "--".join(_elide(cells[first : first + columns])) + (side and "->"))
        lines += [stems.replace("|", "v")] if wraps else []
    if planes > 1:
        more = f"{planes} planes in all; each" if planes > _MOST_PLANES else "Each"
        lines += ["", f"{more} chip is also linked to the one behind it."]
    return lines


def _draw_wiring(wiring: Wiring, cells: list[str]) -> list[str]:
    partners: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for a, b, link in wiring.direct:
        partners[a][link.name].append(b)
        partners[b][link.name].append(a)
    lines = [
        f"{cells[chip]}-- " + "; ".join(f"{name} to {format_ranges(ends)}" for name, ends in sorted(links.items()))
        for chip, links in sorted(partners.items())
    ]
    if wiring.bus:
        row = _elide(cells) if not wiring.islands else cells
        opens, closes = [0] * len(row), [0] * len(row)
        for island in wiring.islands:
            if max(island.chips) - min(island.chips) + 1 == len(island.chips):
                opens[min(island.chips)] += 1
                closes[max(island.chips)] += 1
        nested = " ".join("(" * o + c + ")" * e for o, c, e in zip(opens, row, closes, strict=True))
        lines += [""] if lines else []
        lines += wrap(f"{wiring.bus.name}: {nested}", _WIDTH - 2)
        uplinks = defaultdict(list)
        for island in wiring.islands:
            uplinks[island.uplink.name].append(f"({format_ranges(island.chips)})")
        for name, islands in uplinks.items():
            lines += wrap(f"one uplink ({name}) for each of {' '.join(islands)}", _WIDTH - 2)
    return lines


def _elide(cells: list[str]) -> list[str]:
    if len(cells) <= _MOST_COLUMNS:
        return cells
    return [*cells[: _MOST_COLUMNS - 3], "...".center(len(cells[0])), cells[-1]]


def _labelled(facts: list[tuple[str, str]]) -> list[str]:
    return [
        line
        for label, text in facts
        for line in wrap(
            text,
            _WIDTH,
            initial_indent=f"  {label:<8}",
            subsequent_indent=" " * 10,
            break_on_hyphens=False,
        )
    ]
