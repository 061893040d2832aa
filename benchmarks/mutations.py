"""Plants one fault in the text of a partitioned stage. Not every mutant is wrong."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from hlolint.dump import Program
from hlolint.graph import Collective
from hlolint.hlo import Instruction, Module
from hlolint.interpret.structure import live_instructions, reachable

GROUPS = re.compile(
    r"replica_groups=(\{[\d,{}]*\}|\[[\d,]+\]<=\[[\d,]+\](T\([\d,]+\))?"
    r"|mesh\[[^\]]*\](, device_ids=\([^ ]*\))? \{[^{}]*\})"
)
Change = Callable[[Instruction, str, Random], str | None]
"""Gives the instruction's new line, or None if the fault does not fit it."""
CHANGES: dict[str, tuple[tuple[str, ...], Change]] = {}


class Mutant(NamedTuple):
    kind: str
    instruction: str
    text: str


def fault(*opcodes: str) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        CHANGES[change.__name__.replace("_", "-")] = opcodes, change
        return change

    return register


def lists(rows) -> str:
    return "{" + ",".join("{" + ",".join(map(str, row)) + "}" for row in rows) + "}"


def with_operands(op: Instruction, line: str, names: list[str]) -> str:
    start = line.index(f" {op.opcode}(") + len(op.opcode) + 2
    return line[:start] + ", ".join(f"%{name}" for name in names) + line[line.index(")", start) :]


def has_plain_operands(op: Instruction, line: str) -> bool:
    return "#" not in line.partition(f" {op.opcode}(")[2].partition(")")[0] and not op.shape.is_tuple


def with_groups(op: Instruction, line: str, change: Callable[[list[list[int]]], list[list[int]]]) -> str | None:
    collective = Collective(op)
    groups = [list(group) for group in collective.groups.members]
    if collective.mode not in ("flattened", "cross-partition") or len(groups[0]) < 2:
        return None
    return GROUPS.sub(f"replica_groups={lists(change(groups))}", line)


@fault("all-reduce")
def drop_all_reduce(op, line, _random):
    head, _, tail = line.partition(" all-reduce(")
    metadata = re.search(r", metadata=\{[^{}]*\}", tail)
    return None if op.shape.is_tuple else f"{head} copy({tail.partition(')')[0]}){metadata[0] if metadata else ''}"


@fault("all-reduce", "all-gather", "all-to-all", "reduce-scatter")
def wrong_groups(op, line, _random):
    def along_other_axes(groups):
        size, count = len(groups[0]), len(groups)
        neighbours = [list(range(first, first + size)) for first in range(0, size * count, size)]
        strided = [list(range(first, size * count, count)) for first in range(count)]
        return strided if sorted(map(sorted, groups)) == neighbours else neighbours

    return with_groups(op, line, along_other_axes)


@fault("all-reduce", "all-gather", "all-to-all", "reduce-scatter")
def swap_members(op, line, random):
    def swapped(groups):
        first, second = random.choices(groups, k=2) if op.opcode != "all-reduce" else (groups * 2)[-2:]
        a, b = random.randrange(len(first)), random.randrange(len(first))
        first[a], second[b] = second[b], first[a]
        return groups

    return with_groups(op, line, swapped)


@fault("all-gather")
def gather_dimension(op, line, _random):
    if op.shape.rank < 2:
        return None
    [old], dims, size = op.dimensions, list(op.shape.dims), Collective(op).group_size
    new = 0 if old else len(dims) - 1
    dims[old], dims[new] = dims[old] // size, dims[new] * size
    head, _, tail = line.partition(" all-gather(")
    tail = tail.replace(f" dimensions={{{old}}}", f" dimensions={{{new}}}")
    wide = f"  %{op.name}.wide = {op.shape.element_type}[{','.join(map(str, dims))}] all-gather({tail}"
    return f"{wide}\n{head} reshape(%{op.name}.wide)"


@fault("collective-permute")
def wrong_pairs(op, line, random):
    pairs = [list(pair) for pair in op.source_target_pairs]
    if len(pairs) > 1 and random.random() < 0.5:
        first, second = random.sample(pairs, 2)
        first[1], second[1] = second[1], first[1]
    elif pairs:
        pairs.remove(random.choice(pairs))
    return re.sub(r"source_target_pairs=\{[\d,{}]*\}", f"source_target_pairs={lists(pairs)}", line)


@fault("constant")
def offset_table(op, line, random):
    entries = list(op.literal or ()) if op.shape.rank == 1 and op.shape.element_type[0] in "su" else []
    if len(set(entries)) < 2:
        return None
    position = random.randrange(len(entries))
    entries[position] = random.choice(sorted(set(entries) - {entries[position]}))
    return re.sub(r"constant\(\{[^{}]*\}\)", f"constant({{{', '.join(map(str, entries))}}})", line)


@fault("constant")
def off_by_one(op, line, random):
    number = re.search(r"constant\((-?\d+)\)", line) if op.shape.element_type in ("s32", "u32", "f32") else None
    if number and abs(int(number[1])) >= (2**24 if op.shape.element_type == "f32" else 2**31 - 1):
        return None  # the type may not hold its neighbours
    return number and line.replace(number[0], f"constant({abs(int(number[1]) + random.choice([-1, 1]))})")


@fault("slice")
def shifted_slice(op, line, random):
    bounds, sizes = [list(bound) for bound in op.slice_bounds], op.operands[0].shape.dims
    room = [
        (axis, by) for axis, (a, b, _) in enumerate(bounds) for by in (-1, 1) if a + by >= 0 and b + by <= sizes[axis]
    ]
    if not room:
        return None
    axis, by = random.choice(room)
    bounds[axis][:2] = (end + by for end in bounds[axis][:2])
    return re.sub(r"slice=\{[^{}]*\}", "slice={" + ", ".join("[{}:{}:{}]".format(*own) for own in bounds) + "}", line)


@fault("compare")
def other_comparison(op, line, _random):
    others = {"LT": "LE", "LE": "LT", "GT": "GE", "GE": "GT", "EQ": "LE", "NE": "LT"}
    is_exact = op.operands[0].shape.element_type[0] in "su"  # floats hardly ever tie
    return re.sub(r"direction=(\w+)", lambda found: f"direction={others[found[1]]}", line) if is_exact else None


@fault("concatenate", "select", "subtract", "dynamic-slice", "dynamic-update-slice")
def swap_operands(op, line, random):
    names = [operand.name for operand in op.operands]
    alike = [(a, b) for b in range(len(names)) for a in range(b) if op.operands[a].shape == op.operands[b].shape]
    if not alike or not has_plain_operands(op, line):
        return None
    a, b = random.choice(alike)
    names[a], names[b] = names[b], names[a]
    return with_operands(op, line, names)


def running(module: Module) -> list[Instruction]:
    return [op for computation in reachable(module.entry) for op in live_instructions(computation)]


def mutants(module: Module, random: Random, kinds: list[str] | None = None) -> Iterator[Mutant]:
    """Takes the kinds of fault in turn, each at a random place, until no place is left."""
    lines = Path(module.file).read_text().split("\n")
    places = {kind: [op for op in running(module) if op.opcode in CHANGES[kind][0]] for kind in kinds or CHANGES}
    for ops in places.values():
        random.shuffle(ops)
    while any(places.values()):
        for kind, ops in places.items():
            while ops:
                op = ops.pop()
                line = CHANGES[kind][1](op, lines[op.line - 1], random)
                if line and line != lines[op.line - 1]:
                    yield Mutant(kind, op.name, "\n".join([*lines[: op.line - 1], line, *lines[op.line :]]))
                    break


def write_dump(program: Program, mutant: Mutant, folder: Path) -> Path:
    """The stages up to the mutant. Its proto stays as it was, and supplies only the constants that text leaves out."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for module in (program.first, program.propagated, program.partitioned):
        text = Path(module.file)
        for file in (text, text.with_suffix(".hlo.pb")):
            if file.exists():
                shutil.copyfile(file, folder / file.name)
    (folder / Path(program.partitioned.file).name).write_text(mutant.text)
    return folder
