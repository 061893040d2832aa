"""How each value of a module with global shapes is split, and which argument or constraint decided that.

The stage just before the partitioner states every sharding. In the compiler's input only arguments and constraints do,
so the rest is carried forward along the dimensions, much as XLA's propagation does.
"""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hlolint.analysis.splits.specs import Spec, axis_names, overlaps, spec_of_sharding, whole
from hlolint.graph import Solver, Value, declared_sharding, open_dimensions, signature_of, value_graph, walk
from hlolint.hlo import Instruction, Mesh, Module, Sharding
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.dimensions import operand_dimensions
from hlolint.hlo.op_names import primitive

_MOST_STEPS = 400  # of one search for the cause of a split
_CONSTRAINT_PRIMITIVES = ("sharding_constraint", "reshard")


class _Dimension(NamedTuple):
    value: Value
    axis: int


def is_constraint(instruction: Instruction) -> bool:
    """Propagation turns a constraint into a copy that keeps its name."""
    if instruction.opcode == "copy":
        return primitive(instruction.op_name) in _CONSTRAINT_PRIMITIVES
    return instruction.has("constraint") and not is_result_sharding(instruction)


def is_result_sharding(instruction: Instruction) -> bool:
    """What stands for `out_shardings`: a marker under Shardy, and a reshape that changes nothing under GSPMD."""
    if instruction.opcode == "reshape" and instruction.operands and not instruction.op_name:
        root = instruction.module.entry.root
        is_last = all(user is root and root.opcode == "tuple" for user in instruction.users)
        is_same = instruction.operands[0].shape.dims == instruction.shape.dims
        return is_last and is_same and instruction.computation is root.computation
    return instruction.target == "xla.sdy.FuncResultSharding"


class ShardingAccount:
    def __init__(self, module: Module, mesh: Mesh, compiled: Module | None = None, *, is_stated: bool = False) -> None:
        """`compiled` supplies the shardings that XLA chose for arguments and results."""
        self.module, self.mesh = module, mesh
        self.is_stated = is_stated
        """Whether the module is the stage after propagation, so that no sharding has to be inferred."""
        self.graph = value_graph(module)
        self.signature = signature_of(module, compiled)
        self._solver: Solver[Spec | None] = Solver(self.graph, self._infer, None, holder=self.holder)
        self._holders: dict[Value, Value] = {}
        self._deciders: dict[tuple[Value, frozenset[str]], Value | None] = {}
        self._stated: dict[tuple[Instruction, tuple[int, ...]], Spec | None] = {}

    def spec(self, value: Value) -> Spec | None:
        """None where it is not known, or where propagation is free to choose, as for an array of zeros."""
        holder = self.holder(value)
        stated = self.stated(holder)
        return self._solver.of(holder) if stated is None else stated

    def convert(self, sharding: Sharding | None, value: Value) -> Spec | None:
        if sharding is None or sharding.kind in ("unknown", "tuple") or not value.shape.is_array:
            return None
        return spec_of_sharding(sharding, value.shape.rank, self.mesh)

    def holder(self, value: Value) -> Value:
        """The nearest value that this one is a copy of, and that has a sharding of its own or is computed."""
        if value not in self._holders:
            for found in [value] if self.stated(value) is not None else walk([value], self._only_source):
                if self.stated(found) is not None:
                    break
            self._holders[value] = found
        return self._holders[value]

    def _only_source(self, value: Value) -> list[Value]:
        sources = self.graph.sources(value)
        return sources if len(sources) == 1 and not value.instruction.has("constraint") else []

    def stated(self, value: Value) -> Spec | None:
        """What the dump itself says."""
        key = value.instruction, value.path
        if key not in self._stated:
            self._stated[key] = self._read(value)
        return self._stated[key]

    def _read(self, value: Value) -> Spec | None:
        instruction = value.instruction
        if instruction.has("full-to-shard"):
            return whole(value.shape.rank)
        if value.is_argument and (leaf := self.signature.arguments.get((instruction, value.path))):
            return self.convert(leaf.sharding, value)
        if not (instruction.attribute("sharding") or instruction.attribute("frontend_attributes")):
            return None
        if not self.is_stated and instruction.has("constraint") and open_dimensions(instruction):
            return None  # `_infer` completes it
        return self._declared(value)

    def _declared(self, value: Value) -> Spec | None:
        sharding = declared_sharding(value.instruction)
        return self.convert(sharding and sharding.at(value.instruction.shape, value.path), value)

    def _completed(self, constraint: Value, before: Spec | None) -> Spec | None:
        """The dimensions that a constraint leaves open keep their split, as far as its own axes allow."""
        declared, left_open = self._declared(constraint), open_dimensions(constraint.instruction)
        if declared is None or before is None:
            return declared or before
        used = [axis for axes in declared for axis in axes]
        kept = [tuple(axis for axis in axes if not overlaps(axis, used)) for axes in before]
        return tuple(own or (kept[index] if index in left_open else ()) for index, own in enumerate(declared))

    def _infer(self, value: Value) -> Generator[Value, Spec | None, Spec | None]:
        if not value.shape.is_array or value.shape.rank == 0:
            return () if value.shape.is_array else None
        sources = self.graph.sources(value)
        specs: list[Spec | None] = []
        for earlier in sources or value.operands:
            holder = self.holder(earlier)
            stated = self.stated(holder)
            specs.append((yield holder) if stated is None else stated)
            if sources and any(specs[-1] or ()):
                break  # a loop's state keeps the split that it starts with
        if sources:
            before = next((spec for spec in reversed(specs) if spec and len(spec) == value.shape.rank), None)
            return self._completed(value, before) if value.instruction.has("constraint") else before
        if not value.instruction.has("elementwise") and (wanted := self._constrained_next(value)):
            return wanted
        return self.from_operands(value, specs)

    def _constrained_next(self, value: Value) -> Spec | None:
        """A constraint on a result is propagated back to the op that computes it."""
        users = value.instruction.users
        return self.stated(Value(value.frame, users[0])) if len(users) == 1 and users[0].has("constraint") else None

    def from_operands(self, op: Value, specs: Sequence[Spec | None]) -> Spec | None:
        """The split that the result gets from its operands alone. Of two uses of one axis, the first wins."""
        instruction, dims = op.instruction, op.shape.dims
        if not instruction.info.dimensions or all(spec is None for spec in specs):
            return None
        if not any(any(spec or ()) for spec in specs):
            return whole(len(dims))
        if op.opcode == "dynamic-update-slice" and not any(specs[0] or ()):
            return specs[1]  # a loop fills an array of zeros
        offers = [
            (self._is_secondary(op, number), number, index, spec[own])
            for index, size in enumerate(dims)
            for number, own in (operand_dimensions(instruction, index) if size > 1 else ())
            if (spec := specs[number]) and own < len(spec) and spec[own]
        ]
        result: list[tuple[AxisRef, ...]] = [()] * len(dims)
        for *_, index, axes in sorted(offers):
            used = [axis for taken in result for axis in taken]
            result[index] = result[index] or tuple(axis for axis in axes if not overlaps(axis, used))
        return tuple(result)

    def _is_secondary(self, op: Value, number: int) -> bool:
        """A bias or a scale follows the array that it is applied to, and a table follows its indices."""
        if op.opcode == "gather":
            return number == 0
        return self.graph.producer(op.operands[number], ("convert", "reshape")).opcode == "broadcast"

    def decided_by(self, value: Value, names: frozenset[str]) -> Value | None:
        """The nearest argument or constraint from which the value has its split over these axes."""
        if (value, names) not in self._deciders:
            self._deciders[value, names] = self._decider(value, names)
        return self._deciders[value, names]

    def _decider(self, value: Value, names: frozenset[str]) -> Value | None:
        spec = self.spec(value) or ()
        starts = [_Dimension(value, index) for index, axes in enumerate(spec) if names & axis_names([axes])]

        def earlier(dimension: _Dimension) -> Iterator[_Dimension]:
            return (found for found in self._earlier(dimension) if self._is_split(found, names))

        passed = islice(walk(starts, earlier), _MOST_STEPS)
        return next((found for found, _ in passed if found.is_argument or is_constraint(found.instruction)), None)

    def constrained_by(self, value: Value) -> Value | None:
        """The nearest later constraint or `shard_map` with the value's sharding, from which XLA propagates backward."""
        spec = self.spec(value)

        def later(current: Value) -> Iterator[Value]:
            for kind, user, _ in self.graph.uses(current):
                keeps_dimensions = kind == "forward" or (kind == "read" and user.instruction.has("elementwise"))
                if user.instruction.has("full-to-shard") or (keeps_dimensions and self.spec(user) == spec):
                    yield user

        passed = islice(walk([value], later), _MOST_STEPS)
        return next((v for v in passed if is_constraint(v.instruction) or v.instruction.has("full-to-shard")), None)

    def _is_split(self, dimension: _Dimension, names: frozenset[str]) -> bool:
        spec = self.spec(dimension.value) or ()
        return bool(names & axis_names(spec[dimension.axis : dimension.axis + 1]))

    def _earlier(self, dimension: _Dimension) -> list[_Dimension]:
        value, index = dimension
        if sources := self.graph.sources(value):
            return [_Dimension(source, index) for source in sources]
        mapped = operand_dimensions(value.instruction, index)
        return [_Dimension(value.operands[number], own) for number, own in mapped]
