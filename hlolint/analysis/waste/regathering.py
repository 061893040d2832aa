"""Gathers that the partitioner falls back on: to reshard an array, or to run an op that it cannot split."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from hlolint.analysis.collectives import Collective, collectives
from hlolint.analysis.dataflow import Value, handed_from, maker
from hlolint.analysis.loops import enclosing_loops
from hlolint.analysis.waste.device_slices import keeps_elements, only_sliced, slice_formula
from hlolint.analysis.waste.whole_values import sameness
from hlolint.dump import Program
from hlolint.hlo import Instruction, Shape

GATHERS = ("all-gather", "all-gather-start")
_COSTLY = ("sort", "fft", "cholesky", "triangular-solve", "topk")
_COSTLY_TARGET = r"(?i)topk|sort|fft|lapack_|blas_\w*trsm|solver|cholesky|triangularsolve|^(?:qr|eigh|lu)|python_"
_COSTLY_PRIMITIVE = r"(?:^|/)(?:fft|cholesky|triangular_solve|eigh|svd|qr|geqrf|lu)$"
# Whole arrays pass through these in healthy programs too, so they count only if their result is sliced again.
INDEXING = ("gather", "scatter", "dynamic-slice", "dynamic-update-slice", "concatenate", "reverse", "pad", "slice")
_SOMETIMES_WHOLE = frozenset((*INDEXING, "custom-call", "reduce-window", "scan", "select-and-scatter"))
_MATRIX_PRODUCTS = ("__cublas$gemm", "__cublas$lt", "__onednn$matmul", "__cudnn$conv")
_REARRANGING = ("reshape", "bitcast", "transpose", "convert")
_SHRINKING = 8  # on its way from the gather, an array may be cast down by this factor


class Regather(NamedTuple):
    gathers: tuple[Instruction, ...]
    """The last one first. An array that is split along several dimensions takes several."""
    whole: Shape
    shard: Shape
    op: Instruction | None
    """What every device then computes. None for a resharding."""
    slice: Instruction | None
    """What takes each device's part afterwards."""

    @property
    def ways(self) -> int:
        return max(round(self.whole.size / max(self.shard.size, 1)), 1)


def regathers(program: Program, least_bytes: float) -> list[Regather]:
    module = program.last
    key = regathers, least_bytes
    if key not in module.facts:
        module.facts[key] = _find(program, least_bytes)
    return module.facts[key]  # type: ignore[no-any-return]


def _find(program: Program, least_bytes: float) -> list[Regather]:
    module, least = program.last, least_bytes / _SHRINKING
    found: dict[Value, Regather] = {}
    same = cache(lambda: sameness(program, among_all=False))

    def is_waste(gathered: Value, op: Value | None, cut: Instruction | None) -> bool:
        if op is None:
            return only_sliced(gathered)
        if op.instruction is cut:
            return _is_one_lookup(gathered, cut)
        # These cost little, and a matrix product that is done in steps has them too. The waste is the gather.
        if op.instruction.opcode in INDEXING and not only_sliced(gathered, through=_is_passed):
            return False
        return all(map(same().passes, op.operands))

    def add(gathered: Value, op: Value | None, cut: Instruction | None) -> None:
        key = gathered._replace(calls=())
        if key in found:
            found[key] = found[key]._replace(slice=found[key].slice or cut)
        elif (
            gathered.shape.bytes >= least_bytes
            and not _is_users_own(gathered.instruction, program)
            and is_waste(gathered, op, cut)
            and (chain := _chain(gathered))
        ):
            found[key] = Regather(chain[0], gathered.shape, chain[1], op and op.instruction, cut)

    seen: set[tuple[Value, bool]] = set()
    for costly in _costly_ops(program):
        for operand in Value(costly).operands:
            for gathered, op in _gathers_behind(operand, costly, least, seen):
                add(gathered, op, None)
    seen = set()
    lookups = []
    for cut in module.find("dynamic-slice"):
        whole = Value(cut).operands[:1]
        if whole and whole[0].shape.bytes >= least and _may_be_gathered(whole[0]):
            if slice_formula(cut) is None:
                lookups.append((cut, whole[0]))
                continue
            for gathered, op in _gathers_behind(whole[0], None, least, seen):
                add(gathered, op, cut)
    for cut, array in lookups:
        for gathered, op in _gathers_behind(array, None, least, seen):
            if op is None:
                add(gathered, Value(cut), cut)
    return list(found.values())


def _may_be_gathered(value: Value) -> bool:
    """Spares a closer look at the commonest slices: those of summed gradients."""
    return not maker(value).instruction.opcode.startswith("all-reduce")


def _is_one_lookup(gathered: Value, cut: Instruction) -> bool:
    """Whether the array is gathered only to read a part of it, as against a part in each trip of a loop."""
    if enclosing_loops(gathered.instruction)[:1] != enclosing_loops(cut)[:1]:
        return False
    return only_sliced(gathered, part_of=lambda reader: reader if reader.opcode == "dynamic-slice" else None)


def _costly_ops(program: Program) -> list[Instruction]:
    module, before = program.last, program.before
    ops = list(filter(_is_costly, module.find(*_COSTLY, "custom-call")))
    if before and any(map(_is_costly, before.find("fft", "cholesky", "triangular-solve", "custom-call"))):
        # Some backends spell these out as matrix products.
        ops += [op for op in module.find("dot", "convolution") if re.search(_COSTLY_PRIMITIVE, op.op_name)]
    return ops


def _is_costly(op: Instruction) -> bool:
    return _is_costly_target(op.target) if op.opcode == "custom-call" else op.opcode in _COSTLY


@lru_cache(maxsize=256)
def _is_costly_target(target: str) -> bool:
    return bool(re.search(_COSTLY_TARGET, target))


def _gathers_behind(
    start: Value, costly: Instruction | None, least: float, seen: set[tuple[Value, bool]]
) -> Iterator[tuple[Value, Value | None]]:
    """Each gathered array that reaches `start`, with the op on the way that most likely needed it whole."""
    pending = [(start, Value(costly) if costly else None)]
    while pending:
        value, op = pending.pop()
        if (value, op is None) in seen:
            continue
        seen.add((value, op is None))
        instruction = value.instruction
        if (handed := handed_from(value)) is not None:
            pending += [(earlier, op) for earlier in handed]
        elif instruction.opcode in GATHERS:
            yield value, op
        elif (is_light := keeps_elements(instruction)) or _may_be_whole(instruction):
            if not is_light and (op is None or _blame(instruction) >= (2 if costly else _blame(op.instruction))):
                op = value
            pending += [(operand, op) for operand in value.operands if operand.shape.bytes >= least]


def _blame(op: Instruction) -> int:
    """How likely it is to be the reason for a gather in front of it."""
    return 2 if _is_costly(op) else int(op.opcode not in INDEXING)


def _is_passed(op: Instruction) -> bool:
    return keeps_elements(op) or op.opcode == "broadcast" or _may_be_whole(op)


def _may_be_whole(op: Instruction) -> bool:
    if op.opcode in _SOMETIMES_WHOLE:
        return not op.target.startswith(_MATRIX_PRODUCTS) and slice_formula(op) is None
    return op.opcode in _COSTLY


def _chain(gathered: Value) -> tuple[tuple[Instruction, ...], Shape] | None:
    """The gathers that build the array up, and the shard that they start from."""
    gathers, value, shard = [], gathered, None
    while value.instruction.opcode in GATHERS and (operands := value.operands):
        gathers.append(value.instruction)
        position = value.path[-1] if len(operands) > 1 and value.path else 0
        if not 0 <= position < len(operands):
            return None
        shard = operands[position].shape
        value = maker(operands[position])
        while value.instruction.opcode in _REARRANGING and value.operands:
            value = maker(value.operands[0])
    return (tuple(gathers), shard) if shard and shard.size < gathered.shape.size else None


def _is_users_own(gather: Instruction, program: Program) -> bool:
    if gather.frontend_attributes.get("is_spmd_generated") == "true":
        return False
    if gather.channel_id is None or re.search(r"(?:^|/)(?:xla__)?all_gather\w*(?:\[.*)?$", gather.op_name):
        return True
    before = program.before
    if gather.op_name or before is None:
        return False
    size = Collective(gather).operand_bytes
    return any(own.kind == "all-gather" and own.operand_bytes == size for own in collectives(before))
