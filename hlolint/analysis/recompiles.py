"""Sketches of programs, and which of them are one function compiled again and again."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

from hlolint.analysis.devices import device_grid
from hlolint.analysis.frameworks import function_name, is_eager_helper, is_torch
from hlolint.analysis.sources import user_source
from hlolint.dump import Program
from hlolint.hlo import Instruction, Module, Source

_PLUMBING = frozenset(
    ("parameter", "constant", "tuple", "get-tuple-element", "broadcast", "reshape", "convert", "transpose", "copy")
)
_MOST_CONSTANTS = 1000  # from each end of the module
_LAST_OPS = 20
_FEWEST_TORCH_OPS = 3  # in eager mode, each op is a graph of up to two
_DEVICES_OF_A_HOST = 8
_BUCKET, _MOST_BUCKETS = 64, 8


class Argument(NamedTuple):
    name: str
    shape: str
    dims: tuple[int, ...]
    sharding: str


class Sketch(NamedTuple):
    """Small and picklable."""

    function: Hashable
    """Equal for compilations of one function."""
    process: Hashable
    module_id: int | None
    name: str
    is_torch: bool
    devices: int
    source: Source | None
    arguments: tuple[Argument, ...]
    ops: tuple[tuple[str, int], ...]
    constants: tuple[str, ...]
    results: str

    @property
    def size(self) -> int:
        return sum(count for _, count in self.ops)


def sketch_of(program: Program) -> Sketch | None:
    """None for a program that was not compiled, or that is not a function of the user's."""
    module = program.first
    if program.module_id is None or module is program.after or is_eager_helper(module):
        return None
    name, torch = function_name(module), is_torch(module)
    last_ops = reversed(module.entry.instructions[-_LAST_OPS:])
    source = next(filter(None, map(user_source, last_ops)), None)
    # All of PyTorch/XLA's graphs have one name, so they are told apart by the kinds of op that they use.
    function = (name, frozenset(module.by_opcode) - _PLUMBING) if torch else (name, source)
    return Sketch(
        function,
        (program.host, program.folder),
        program.module_id,
        name,
        torch,
        device_grid(module).devices,
        source,
        tuple(
            Argument(p.op_name or f"#{number}", str(p.shape), p.shape.dims, p.attribute("sharding") or "")
            for number, p in enumerate(module.entry.parameters)
        ),
        tuple(sorted((opcode, len(found)) for opcode, found in module.by_opcode.items())),
        tuple(map(_spell, _some_constants(module))),
        str(module.entry.root.shape),
    )


def _some_constants(module: Module) -> list[Instruction]:
    found = module.find("constant")
    return found if len(found) <= 2 * _MOST_CONSTANTS else found[:_MOST_CONSTANTS] + found[-_MOST_CONSTANTS:]


def _spell(constant: Instruction) -> str:
    return constant.text.partition(" constant(")[2].partition(")")[0][:80]


class Change(NamedTuple):
    kind: Literal["shape", "sharding", "constant", "graph", "nothing"]
    values: tuple[str, ...] = ()
    """What it is in each compilation, without repeats."""
    argument: str = ""


def families(sketches: Iterable[Sketch]) -> list[list[int]]:
    """The positions of each function's compilations in one process. Hosts that share a folder repeat its ids."""
    found: dict[Hashable, dict[int | None, int]] = {}
    for position, sketch in enumerate(sketches):
        found.setdefault((sketch.process, sketch.function), {}).setdefault(sketch.module_id, position)
    return [list(family.values()) for family in found.values()]


def needless_change(family: Sequence[Sketch], fewest: float) -> Change | None:
    """What makes the function compile again, unless that looks meant."""
    first = family[0]
    changes = [change for change in (_of_arguments(family), _of_code(family)) if change]
    if not changes:
        # A function for one device is compiled once for each device that it runs on.
        is_per_device = first.devices == 1 and len(family) <= _DEVICES_OF_A_HOST
        return None if is_per_device or first.is_torch else Change("nothing")
    versions = Counter((s.arguments, s.ops, s.constants, s.results) for s in family)
    if len(versions) < fewest and max(versions.values()) <= _DEVICES_OF_A_HOST:
        return None
    change = changes[0]
    if change.kind == "shape":
        work = sum(count for opcode, count in first.ops if opcode not in _PLUMBING)
        if (first.is_torch and work < _FEWEST_TORCH_OPS) or (len(change.values) >= fewest and _are_buckets(family)):
            return None
        if len(change.values) < fewest:
            return changes[-1] if changes[-1] is not change or not _are_buckets(family) else None
    return change


def _distinct(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def _of_arguments(family: Sequence[Sketch]) -> Change | None:
    if len({len(sketch.arguments) for sketch in family}) > 1:
        usual = Counter(len(sketch.arguments) for sketch in family).most_common(1)[0][0]
        alike = [sketch for sketch in family if len(sketch.arguments) == usual]
        if len(alike) * 2 <= len(family):
            return None
        family = alike  # a first step often has other arguments than the rest
    columns = list(zip(*(sketch.arguments for sketch in family), strict=True))
    changes = [Change("shape", _distinct(a.shape for a in column), column[0].name) for column in columns]
    changes += [Change("sharding", _distinct(a.sharding for a in column), column[0].name) for column in columns]
    most = max(changes, key=lambda change: len(change.values), default=None)
    return most if most and len(most.values) > 1 else None


def _of_code(family: Sequence[Sketch]) -> Change | None:
    usual, count = Counter(sketch.ops for sketch in family).most_common(1)[0]
    if count * 2 > len(family):
        columns = zip(*(sketch.constants for sketch in family if sketch.ops == usual), strict=True)
        values = max(map(_distinct, columns), key=len, default=())
        if len(values) > 1:
            return Change("constant", values)
    if count < len(family) or len({sketch.results for sketch in family}) > 1:
        return Change("graph", _distinct(f"{sketch.size:,}" for sketch in family))
    return None


def _are_buckets(family: Sequence[Sketch]) -> bool:
    """Whether the sizes that change are powers of two, or a few round numbers."""
    columns = zip(*(sketch.arguments for sketch in family), strict=False)
    axes = [set(axis) for column in columns for axis in zip(*(argument.dims for argument in column), strict=False)]
    changing = [sizes for sizes in axes if len(sizes) > 1]
    return bool(changing) and all(
        all(size & (size - 1) == 0 for size in sizes)
        or (len(sizes) <= _MOST_BUCKETS and all(size % _BUCKET == 0 for size in sizes))
        for sizes in changing
    )
