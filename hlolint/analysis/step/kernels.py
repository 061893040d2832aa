"""The units of work that a device launches, with their products and the bytes that they move to and from memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import NamedTuple

from hlolint.analysis.step.flops import Product
from hlolint.graph import Value, runs_of, value_graph, walk
from hlolint.hlo import Computation, Instruction, Module, Shape
from hlolint.hlo.ops import ELEMENTWISE, MANUAL_BORDERS, OPCODES, RESHAPES_AND_CASTS, having

_SLICING = ("slice", "dynamic-slice", "gather")
_UPDATES = {"dynamic-update-slice": 1, "scatter": -1}
"""The ops that write into their first operand, and the operand that they write."""
_READS_A_PART = frozenset((*_SLICING, *_UPDATES))
_VIEWS = RESHAPES_AND_CASTS - {"transpose"}
_NO_WORK = (having("structural", "no-buffer", "async", "collective", "transfer", "forwards") - {"copy"}) | {
    *MANUAL_BORDERS,
    *("constant", "after-all", "partition-id", "replica-id", "AllocateBuffer", "ConcatBitcast"),
}
_FUSIBLE = ELEMENTWISE | RESHAPES_AND_CASTS | {*_SLICING, "broadcast", "iota", "pad", "concatenate", "reverse"}
_FUSES_OPERANDS = _FUSIBLE | {*_UPDATES, "reduce", "reduce-window"}
_SMALL_BYTES = 1 << 16  # it is not worth finding out how much of a smaller array is read
_MOST_READS = 64  # a shared value that is made of more arrays is stored, and not computed again by each user
_Reads = dict[Instruction, int]
"""How many bytes of each array."""


class Kernel(NamedTuple):
    instruction: Instruction
    products: Sequence[Product]
    bytes: int
    """Read from and written to the device's main memory, in one run."""
    runs: int

    @property
    def is_opaque(self) -> bool:
        """Whether its work is unknown, so that only its bytes can be priced."""
        op = self.instruction
        if op.opcode != "custom-call":
            return op.opcode not in OPCODES
        return not op.info.name or not (self.products or op.has("elementwise") or not op.operands)

    @property
    def main_op(self) -> Instruction:
        """The op whose source line stands for it."""
        return max(self.products, key=lambda product: product.flops).instruction if self.products else self.instruction


def launcher_of(op: Instruction) -> Instruction:
    """The outermost fusion around the op, or else the op."""
    while (callers := op.computation.callers) and callers[0].opcode == "fusion":
        op = callers[0]
    return op


class Kernels:
    def __init__(self, module: Module, products: Sequence[Product], *, is_fused: bool) -> None:
        """Where the compiler has yet to fuse ops, each kernel takes the cheap ops that lead to it."""
        self._module, self._graph, self._is_fused = module, value_graph(module), is_fused
        self._products: dict[Instruction, list[Product]] = {}
        for product in products:
            self._products.setdefault(launcher_of(product.instruction), []).append(product)

    def of(self, computation: Computation) -> Iterator[Kernel]:
        self._module.link_operands(computation)
        runs = runs_of(computation).count
        for op, read in self._compiled(computation) if self._is_fused else _guessed(computation):
            moved = read + self._written_bytes(op)
            if moved or op in self._products or op.opcode == "custom-call":
                yield Kernel(op, self._products.get(op, ()), moved, runs)

    def _compiled(self, computation: Computation) -> Iterator[tuple[Instruction, int]]:
        """Each kernel, and the bytes that it reads."""
        ops = (op for op in computation.instructions if op.info.name not in _NO_WORK)
        return ((op, self._read_bytes(op)) for op in ops if not _is_on_scalar_unit(op))

    @cached_property
    def _with_parts(self) -> set[Instruction]:
        """The fusions that may read or write only a part of an array."""
        return {launcher_of(op) for op in self._module.find(*_SLICING, *_UPDATES)}

    def _read_bytes(self, op: Instruction) -> int:
        if op.opcode == "fusion" and op in self._with_parts and op.callees:
            pairs = zip(op.operands, op.callees[0].parameters, strict=False)
            return sum(self._part_read(operand.shape, parameter) for operand, parameter in pairs)
        return sum(_reads_of(op, {}, {}).values())

    def _part_read(self, shape: Shape, parameter: Instruction) -> int:
        if shape.bytes < _SMALL_BYTES:
            return _in_main_memory(shape)

        def views(value: Value) -> Iterator[Value]:
            return (use.value for use in self._graph.readers(value) if use.value.opcode in _VIEWS)

        uses = (use for view in walk([self._graph.value(parameter)], views) for use in self._graph.readers(view))
        parts = (_bytes_read_by(u.value.instruction, u.operand, shape) for u in uses if u.value.opcode not in _VIEWS)
        return min(sum(parts), _in_main_memory(shape))

    def _written_bytes(self, op: Instruction) -> int:
        if op.opcode == "custom-call" and op.has("library") and len(op.shape.leaves) > 1:
            return sum(_in_main_memory(leaf) for leaf in op.shape.leaves if leaf.rank > 1)  # not its workspace
        if op not in self._with_parts:
            return _in_main_memory(op.shape)
        total = 0
        for path, leaf in op.shape.indexed_leaves():
            writer = self._graph.producer(self._graph.value(op, path), _VIEWS).instruction
            is_update = writer.opcode in _UPDATES and len(writer.operands) > 1 and launcher_of(writer) is op
            part = writer.operands[_UPDATES[writer.opcode]].shape if is_update else leaf
            total += min(part.bytes, _in_main_memory(leaf))
        return total


def _in_main_memory(shape: Shape) -> int:
    """A TPU keeps some arrays in its faster memories, which have other numbers."""
    if shape.is_tuple:
        return sum(map(_in_main_memory, shape.leaves))
    return 0 if shape.layout.memory_space and shape.layout.tiles else shape.bytes


def _bytes_read_by(op: Instruction, number: int, shape: Shape) -> int:
    whole = _in_main_memory(shape)
    if number == 0 and op.opcode in _UPDATES:
        return 0
    return min(op.shape.size * shape.bits // 8, whole) if number == 0 and op.opcode in _SLICING else whole


def _reads_of(op: Instruction, fused: dict[Instruction, _Reads], uses: Mapping[Instruction, int]) -> _Reads:
    """In place of an operand that is fused into it, it reads what that would."""
    reads: _Reads = {}
    is_part = op.opcode in _READS_A_PART
    for operand in op.operands:
        if operand not in fused:
            reads[operand] = _bytes_read_by(op, 0, operand.shape) if is_part else _in_main_memory(operand.shape)
        elif reads or uses[operand] > 1:
            reads |= fused[operand]
        else:
            reads = fused.pop(operand)  # a copy would make a long sum quadratic
        is_part = False  # only of the first operand
    return reads


def _guessed(computation: Computation) -> Iterator[tuple[Instruction, int]]:
    """The same, in a module without fusions."""
    fused: dict[Instruction, _Reads] = {}
    ops = computation.instructions
    operands = [op.operands for op in ops]
    uses = Counter(chain.from_iterable(operands))
    # These go to memory, unless they are only views of what is there.
    needed_whole = set(chain.from_iterable(compress(operands, [op.opcode not in _FUSES_OPERANDS for op in ops])))
    for op, own in zip(ops, operands, strict=True):
        opcode = op.opcode
        if opcode not in _FUSIBLE:
            if opcode not in _NO_WORK and op.info.name not in _NO_WORK:
                yield op, sum(_reads_of(op, fused if opcode in _FUSES_OPERANDS else {}, uses).values())
            continue
        is_chained = len(own) == 1 and own[0] in fused
        reads = _reads_of(op, fused, uses)
        # Each user would compute it again. That stops paying once it reads much more than its own size.
        is_stored = (
            len(reads) > (_MOST_READS if is_chained else 2)
            and uses[op] > 1
            and (is_chained or sum(reads.values()) > 2 * op.shape.bytes)
        )
        if is_stored or op is computation.root or (op in needed_whole and not _is_view(op)):
            yield op, sum(reads.values())
        else:
            fused[op] = reads


def _is_on_scalar_unit(op: Instruction) -> bool:
    """A TPU, whose layouts have tiles, does its index arithmetic in passing, with no kernel."""
    return op.opcode in ELEMENTWISE and not op.shape.is_tuple and not op.shape.rank and bool(op.shape.layout.tiles)


def _is_view(op: Instruction) -> bool:
    """A product reads these as they are."""
    if op.opcode in ("broadcast", "iota"):
        return True
    # The partitioner leaves a copy for each sharding constraint, which a later pass removes.
    while op.operands and (op.opcode == "copy" or op.has("rearranges")):
        op = op.operands[0]
    return op.opcode not in _FUSIBLE
