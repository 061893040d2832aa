"""A program's arguments and results, array by array: their names, their shapes and how they are split."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from hlolint.graph.devices import declared_sharding
from hlolint.graph.facts import fact
from hlolint.graph.values import Path, value_graph
from hlolint.hlo import HloError, Instruction, Module, Shape, Sharding
from hlolint.hlo.op_names import argument_name
from hlolint.hlo.shape import HOST_MEMORY, read_shape


class ShardingEvidence(NamedTuple):
    source: Literal["compiled", "proto", "input"]
    """The compiled module's instruction, its proto, or the compiler's input. XLA may replace the last."""
    sharding: Sharding


class Leaf:
    """One array of an argument or of the result."""

    def __init__(self, holders: "_Holders", path: Path, position: int) -> None:
        self.value = value_graph(holders.own.module).value(holders.own, path)
        """In the module whose signature this is."""
        self.number = holders.number
        """Of its parameter. None for a result."""
        self.position = position
        """Among the arrays of that parameter, or of the result."""
        self._holders = holders
        self.whole = holders.original.shape.leaves[position] if holders.original else None
        """The global shape. None without a module from before the partitioner."""
        self.compiled = holders.compiled.shape.leaves[position] if holders.compiled else None
        """One device's part. None without a module from after the partitioner."""

    @property
    def name(self) -> str:
        """Of an argument: as the user's function calls it, or else as the module does."""
        return self.name_or(self.value.instruction.name)

    def name_or(self, fallback: str) -> str:
        name = argument_name(self.value.instruction.op_name) or fallback
        return name + "".join(f"[{position}]" for position in self.value.path)

    def evidence(self) -> Iterator[ShardingEvidence]:
        """What the dump says of its sharding, the most reliable first. Going past the first may open a proto."""
        number, _, original, compiled = self._holders
        if compiled and number is not None:
            yield from self._evidence("compiled", compiled.sharding, compiled)
        if compiled:
            yield from self._evidence("proto", _recorded_sharding(compiled.module, number), compiled)
        if original:
            yield from self._evidence("input", declared_sharding(original), original)

    def _evidence(
        self, source: Literal["compiled", "proto", "input"], sharding: Sharding | None, holder: Instruction
    ) -> Iterator[ShardingEvidence]:
        leaf = sharding and sharding.at(holder.shape, self.value.path)
        if leaf and leaf.kind != "unknown":
            yield ShardingEvidence(source, leaf)

    @cached_property
    def sharding(self) -> Sharding | None:
        """The first evidence that leads from the global shape to the compiled one."""
        whole, compiled = self.whole, self.compiled
        shardings = (evidence.sharding for evidence in self.evidence())
        if whole and compiled:
            shardings = (sharding for sharding in shardings if sharding.local_dims(whole.dims) == compiled.dims)
        return next(shardings, None)

    @cached_property
    def local(self) -> Shape:
        """One device's part, as compiled or else as declared."""
        shape = self.compiled or self.value.shape
        if self.compiled or self.sharding is None or self.sharding.tile_count == 1:
            return shape
        return Shape(shape.element_type, self.sharding.local_dims(shape.dims))

    @property
    def is_replicated(self) -> bool | None:
        """Whether every device has all of it. None where the dump does not say."""
        if self.whole and self.compiled:
            return self.whole.dims == self.compiled.dims and (self.sharding is None or self.sharding.is_replicated)
        return self.sharding.is_replicated if self.sharding else None

    @property
    def is_on_host(self) -> bool:
        """Until layouts are assigned, only the module's header says which arguments are on the host."""
        placed = _placed_arguments(self.value.instruction.module)
        in_header = placed[self.number].leaves if self.number is not None and self.number < len(placed) else ()
        shapes = (self.local, *in_header[self.position : self.position + 1])
        return any(shape.layout.memory_space == HOST_MEMORY for shape in shapes)


class _Holders(NamedTuple):
    """A parameter or the root, in the signature's own module, and before and after the partitioner."""

    number: int | None
    own: Instruction
    original: Instruction | None
    compiled: Instruction | None


class Signature:
    """Of a module's entry. `other` is a stage from the other side of the partitioner, and fills in what it knows."""

    def __init__(self, module: Module, other: Module | None) -> None:
        self._module = module
        self._other = other

    @cached_property
    def arguments(self) -> dict[tuple[Instruction, Path], Leaf]:
        own = self._module.entry.parameters
        others = self._other.entry.parameters if self._other else []
        return {
            (parameter, leaf.value.path): leaf
            for number, parameter in enumerate(own)
            for leaf in self._leaves(number, parameter, others[number] if len(others) == len(own) else None)
        }

    @cached_property
    def results(self) -> list[Leaf]:
        return self._leaves(None, self._module.entry.root, self._other.entry.root if self._other else None)

    def _leaves(self, number: int | None, own: Instruction, other: Instruction | None) -> list[Leaf]:
        other = other if other and len(other.shape.leaves) == len(own.shape.leaves) else None
        holders = _Holders(number, own, *((other, own) if self._module.is_partitioned else (own, other)))
        return [Leaf(holders, path, position) for position, (path, _) in enumerate(own.shape.indexed_leaves())]


def signature_of(module: Module, other: Module | None = None) -> Signature:
    other = other if other and other.is_partitioned != module.is_partitioned else None
    if (Signature, other) not in module.facts:
        module.facts[Signature, other] = Signature(module, other)
    signature: Signature = module.facts[Signature, other]
    return signature


def _recorded_sharding(module: Module, number: int | None) -> Sharding | None:
    if number is None:
        return module.placement.output_sharding
    recorded = module.placement.parameter_shardings
    return recorded[number] if len(recorded) == len(module.entry.parameters) else None


@fact
def _placed_arguments(module: Module) -> tuple[Shape, ...]:
    header = module.attributes.get("entry_computation_layout", "")
    try:
        return read_shape(header, 1)[0].elements if f"S({HOST_MEMORY})" in header else ()
    except HloError:
        return ()
