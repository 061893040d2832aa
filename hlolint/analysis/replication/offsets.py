"""Arithmetic on the device's id that wraps around, and is then used as a position."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hlolint.analysis.devices import device_grid
from hlolint.analysis.replication.arithmetic import as_type, integer_range, unbounded
from hlolint.analysis.replication.flow import Frame, Value, flow_of
from hlolint.analysis.replication.indices import indices_of
from hlolint.analysis.replication.tables import Table, combine, uniform
from hlolint.hlo import Instruction, Module
from hlolint.hlo.devices import expand_factors

_ARITHMETIC = ("multiply", "add", "shift-left", "convert")
_CARRIES = frozenset(("add", "subtract", "multiply", "select", "clamp", "maximum", "minimum", "divide", "convert"))
_MOVES = frozenset(("broadcast", "reshape", "bitcast", "copy", "concatenate", "slice", "transpose"))
_FIRST_INDEX = {"dynamic-slice": 1, "dynamic-update-slice": 2, "gather": 1}
_MOST_STEPS = 2000

Use = Literal["index", "position", "comparison"]
_Carried = tuple[Frame, Instruction, tuple[int, ...], bool]
"""A value that holds the wrapped number, and whether a wrap counts in its type."""


class Overflow(NamedTuple):
    at: Instruction
    device: int
    """The first device on which it wraps."""
    devices: int
    """On how many it does."""
    wanted: int
    held: int
    user: Instruction
    use: Use


def overflows(module: Module) -> Iterator[Overflow]:
    flow = flow_of(module)
    for opcode in _ARITHMETIC:
        for instruction in module.by_opcode.get(opcode, ()):
            shape = instruction.shape
            limits = integer_range(shape.element_type)
            # Unsigned sums wrap by design: XLA subtracts that way, and random bits are made of them.
            if limits is None or (limits[0] == 0 and opcode in ("add", "shift-left")):
                continue
            for frame in flow.frames_of(instruction.computation):
                if found := _overflow((frame, instruction, ()), limits):
                    yield found
                    break


def needs_elided_table(module: Module) -> bool:
    """Whether an offset that is scaled and then widened comes from a table that the text leaves out."""
    flow, indices = flow_of(module), indices_of(module)
    for convert in module.find("convert"):
        if convert.shape.element_type in ("s64", "u64") and convert.shape.size == 1 and convert.operands:
            for frame in flow.frames_of(convert.computation)[:1]:
                narrow = flow.behind(flow.operand((frame, convert, ()), 0))
                if narrow[1].opcode == "multiply" and indices.needs_elided_constant(narrow):
                    return True
    return False


def _overflow(value: Value, limits: tuple[int, int]) -> Overflow | None:
    instruction = value[1]
    wanted = _wanted(value)
    if wanted is None or wanted.is_uniform or limits[0] <= wanted.bounds[0] <= wanted.bounds[1] <= limits[1]:
        return None
    use = _use_as_position(value, is_strict=limits[0] == 0 or limits[1] < 2**31 - 1)
    if use is None:
        return None
    wraps = combine(lambda number: not limits[0] <= number <= limits[1], wanted)
    devices = zip(expand_factors(wraps.digits), wraps.values, strict=True)
    device = min(device for device, does_wrap in devices if does_wrap)
    held = as_type(uniform(wanted.at(device)), instruction.shape.element_type)
    count = device_grid(instruction.module).devices * sum(wraps.values) // len(wraps.values)
    if held is None:
        return None
    return Overflow(instruction, device, count, wanted.at(device), held.values[0], *use)


def _wanted(value: Value) -> Table | None:
    """Each device's result if the type had no limits. For an offset added to an iota, the greatest element."""
    instruction = value[1]
    flow, indices = flow_of(instruction.module), indices_of(instruction.module)
    tables = []
    for number in range(len(instruction.operands)):
        known = indices.of(flow.operand(value, number))
        if known is None or known.loop or not isinstance(known.tables[0].values[0], int):
            return None
        tables.append(uniform(known.tables[0].bounds[1]) if known.by_element else known.tables[0])
    if instruction.opcode == "convert" and tables and tables[0].bounds[0] < 0:
        return None  # a change of sign, which keeps the bits
    is_unsigned_product = instruction.opcode == "multiply" and instruction.shape.element_type == "u32"
    if is_unsigned_product and any(table.is_uniform and table.values[0] >> 31 for table in tables):
        return None  # a negative factor, or a hash's
    return unbounded(instruction.opcode, *tables) if tables else None


def _use_as_position(start: Value, *, is_strict: bool) -> tuple[Instruction, Use] | None:
    """Hashes and seeds wrap on purpose; they go on into bit operations, and never here.

    In an unsigned or short type (`is_strict`), the unsharded program wraps alike, so the value must first be widened.
    """
    frame, first, _ = start
    if not is_strict and first.opcode == "add" and _meets_iota(start) and not _is_hashed(first):
        return first, "position"
    pending: list[_Carried] = [(frame, first, (), not is_strict)]
    seen = set(pending)
    while pending and len(seen) < _MOST_STEPS:
        frame, value, path, counts = pending.pop()
        following: list[_Carried] = []
        if value is frame.computation.root and frame.parent and frame.caller and not frame.branch:
            following.append((frame.parent, frame.caller, path, counts))
        for user in value.users:
            number = user.operands.index(value)
            if not path and number >= _FIRST_INDEX.get(user.opcode, 1 if user.opcode == "scatter" else number + 1):
                return user, "index"
            if user.opcode == "add" and _meets_iota((frame, user, ())):
                if counts and not _is_hashed(user):
                    return user, "position"
            elif user.opcode == "compare" and counts and user.attribute("direction") not in ("EQ", "NE"):
                if not any(map(_is_zero, flow_of(user.module).operands((frame, user, ())))):  # as in `%` and indexing
                    return user, "comparison"
            else:
                following += _onward(frame, value, user, path, counts)
        pending += [step for step in following if step not in seen]
        seen.update(following)
    return None


def _onward(
    frame: Frame, value: Instruction, user: Instruction, path: tuple[int, ...], counts: bool
) -> Iterator[_Carried]:
    number, opcode = user.operands.index(value), user.opcode
    if opcode == "tuple":
        yield frame, user, (number, *path), counts
    elif opcode == "get-tuple-element":
        if path[:1] == (user.tuple_index,):
            yield frame, user, path[1:], counts
    elif opcode in ("call", "fusion", "while", "conditional"):
        branch, number = (number - 1, 0) if opcode == "conditional" else (0, number)
        inner = flow_of(user.module).enter(frame, user, branch) if branch >= 0 else None
        if inner and number < len(inner.computation.parameters):
            yield inner, inner.computation.parameters[number], path, counts
    elif opcode == "convert":
        if integer_range(user.shape.element_type) and user.shape.element_type != "u32":
            yield frame, user, path, counts or user.shape.bits > value.shape.bits
    elif opcode in _CARRIES or opcode in _MOVES or user.target == "Sharding":
        yield frame, user, path, counts


def _is_zero(value: Value) -> bool:
    return indices_of(value[1].module).exact(value) == uniform(0)


def _meets_iota(addition: Value) -> bool:
    flow, indices = flow_of(addition[1].module), indices_of(addition[1].module)
    return any(
        flow.behind(operand, _MOVES | {"convert"})[1].opcode == "iota"
        or ((known := indices.of(operand)) and known.by_element)
        for operand in flow.operands(addition)
    )


def _is_hashed(counter: Instruction) -> bool:
    return bool(counter.users) and all(
        user.opcode in ("xor", "shift-right-logical", "bitcast-convert") or user.shape.element_type == "u32"
        for user in counter.users
    )
