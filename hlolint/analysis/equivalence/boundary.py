"""Which device holds which part of each input and output."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from hlolint.analysis.devices import annotated, declared_sharding
from hlolint.dump import Program
from hlolint.hlo import Instruction, Module, Shape, Sharding
from hlolint.hlo.opcodes import CUTS
from hlolint.interpret.errors import CannotRun, unsupported
from hlolint.interpret.ops.manual import in_shardings
from hlolint.interpret.structure import CONSTRAINTS
from hlolint.interpret.tiles import tile_number

DUMP_PROTOS = "dump with --xla_dump_hlo_as_text --xla_dump_hlo_as_proto"


class Placing(NamedTuple):
    whole: Shape
    local: tuple[int, ...]
    counts: tuple[int, ...]
    tile_of: tuple[int | None, ...] | None
    """For each partition, the number of its tile, if it holds one. None where the dump does not name the owners."""
    is_guess: bool = False


def unowned(whole: Shape, local: tuple[int, ...], partitions: int) -> Placing | None:
    """What the shapes alone tell."""
    if len(local) != whole.rank or (whole.size and not all(local)):
        return None
    counts = tuple(-(-size // part) if part else 1 for size, part in zip(whole.dims, local, strict=True))
    if prod(counts) > partitions or any(map(int.__gt__, local, whole.dims)):
        return None
    return Placing(whole, local, counts, (0,) * partitions if prod(counts) == 1 else None)


def _is_unreduced(sharding: Sharding | None) -> bool:
    return any(s.kind == "unreduced" or s.subgroup_size("unreduced") > 1 for s in (sharding.leaves if sharding else ()))


def _placing(whole: Shape, local: tuple[int, ...], sharding: Sharding | None, partitions: int) -> Placing | None:
    """None if the sharding does not lead from the one shape to the other."""
    if _is_unreduced(sharding):
        raise unsupported("programs whose inputs or outputs are unreduced")
    if sharding is None or sharding.kind in ("unknown", "tuple") or sharding.problem:
        return None
    if sharding.is_manual:
        raise unsupported("programs whose inputs or outputs are sharded by hand")
    if sharding.local_dims(whole.dims) != local:
        return None
    counts = tuple(map(sharding.tiles_on, range(whole.rank)))
    if sharding.kind == "maximal":
        owners = tuple(0 if partition == sharding.device else None for partition in range(partitions))
        return Placing(whole, local, counts, owners) if 0 in owners else None
    if sharding.is_replicated:
        return Placing(whole, local, counts, (0,) * partitions)
    if sorted(sharding.tile_of) != list(range(partitions)) or len(sharding.tiles) != whole.rank:
        return None
    return Placing(whole, local, counts, tuple(tile_number(sharding.tile_of[p], counts) for p in range(partitions)))


def _per_leaf(sharding: Sharding | None, shape: Shape) -> Sequence[Sharding | None]:
    found = sharding.for_leaves(shape) if sharding else ()
    return found if len(found) == len(shape.leaves) else [None] * len(shape.leaves)


def _paired_leaves(whole: Shape, part: Shape) -> list[tuple[Shape, Shape]]:
    if [leaf.element_type for leaf in whole.leaves] != [leaf.element_type for leaf in part.leaves]:
        raise CannotRun("the two stages have different inputs or outputs")
    return list(zip(whole.leaves, part.leaves, strict=True))


def _may_be_replaced(before: Module, what: str, position: int) -> bool:
    """Whether XLA was allowed to choose another sharding than the declared one."""
    flags = before.attributes.get(f"allow_spmd_sharding_propagation_to_{what}", "").strip("{}").split(",")
    return flags[position if position < len(flags) else 0].strip() == "true"


def _uses(parameter: Instruction) -> Iterator[Sharding | None]:
    """The sharding that each user asks for."""
    for user in parameter.users:
        if user.target in CUTS:
            yield from (s for o, s in zip(user.operands, in_shardings(user), strict=False) if o is parameter)
        else:
            is_closed = user.target in CONSTRAINTS and "unspecified_dims" not in user.string("backend_config")
            yield declared_sharding(user) if is_closed else None


def _guess(parameter: Instruction, whole: Shape, local: tuple[int, ...], partitions: int) -> Placing:
    fallback = unowned(whole, local, partitions)
    if fallback is None:
        raise CannotRun("the dump does not say how the inputs are split", DUMP_PROTOS)
    if fallback.tile_of:
        return fallback
    asked = dict.fromkeys(_placing(whole, local, sharding, partitions) for sharding in _uses(parameter))
    if found := next(filter(None, asked), None):
        return found._replace(is_guess=len(asked) > 1)
    for other in annotated(parameter.module):
        sharding = other.sharding
        is_plain = sharding and sharding.kind == "tiled" and not sharding.is_manual and not _is_unreduced(sharding)
        if is_plain and (found := _placing(whole, local, sharding, partitions)):
            return found._replace(is_guess=True)
    tiles = prod(fallback.counts)
    return fallback._replace(tile_of=tuple(p * tiles // partitions for p in range(partitions)), is_guess=True)


class Boundary:
    """One `Placing` for each leaf. The compiled module's own word counts first, then that of earlier stages."""

    def __init__(self, program: Program, before: Module, compiled: Module, partitions: int) -> None:
        self._program, self._before, self._compiled, self._partitions = program, before, compiled, partitions
        if len(before.entry.parameters) != len(compiled.entry.parameters):
            raise CannotRun("the two stages have different inputs or outputs")
        self.inputs = [placing for n in range(len(before.entry.parameters)) for placing in self._input(n)]
        self.outputs = list(self._outputs())

    def _settled(self, whole: Shape, part: Shape, *shardings: Sharding | None) -> Placing | None:
        if not whole.size:
            return Placing(whole, whole.dims, (1,) * whole.rank, (0,) * self._partitions)
        return next(filter(None, (_placing(whole, part.dims, s, self._partitions) for s in shardings)), None)

    def _input(self, number: int) -> Iterator[Placing]:
        ours, theirs = self._before.entry.parameters[number], self._compiled.entry.parameters[number]
        recorded = self._compiled.placement.parameter_shardings
        from_proto = recorded[number] if len(recorded) == len(self._before.entry.parameters) else None
        sources = [_per_leaf(s, ours.shape) for s in (from_proto, theirs.sharding, declared_sharding(ours))]
        for position, (whole, part) in enumerate(_paired_leaves(ours.shape, theirs.shape)):
            placing = self._settled(whole, part, *(source[position] for source in sources))
            if placing is None and whole.dims != part.dims:
                earlier = (m.entry.parameters[number].sharding for m in self._in_between())
                placing = self._settled(whole, part, *(_per_leaf(s, ours.shape)[position] for s in earlier))
            yield placing or _guess(ours, whole, part.dims, self._partitions)

    def _in_between(self) -> list[Module]:
        stages = self._program.propagated, self._program.partitioned
        return [m for m in stages if m and len(m.entry.parameters) == len(self._before.entry.parameters)]

    def _outputs(self) -> Iterator[Placing]:
        root = self._before.entry.root
        recorded = _per_leaf(self._compiled.placement.output_sharding, root.shape)
        declared = _per_leaf(root.sharding, root.shape)
        for position, (whole, part) in enumerate(_paired_leaves(root.shape, self._compiled.entry.root.shape)):
            # A proto does not say whether the declared sharding is binding, but then it records the final one.
            is_binding = self._before.format == "text" and not _may_be_replaced(self._before, "output", position)
            placing = self._settled(whole, part, recorded[position], declared[position] if is_binding else None)
            if placing is None:
                if any(_is_unreduced(i.sharding) for i in annotated(self._before)) or any(
                    "unreduced" in (i.attribute("frontend_attributes") or "")
                    for i in self._before.with_attribute("frontend_attributes")
                ):
                    raise CannotRun("the dump does not say whether the outputs are unreduced", DUMP_PROTOS)
                placing = unowned(whole, part.dims, self._partitions)
            if placing is None:
                raise CannotRun("the dump does not say how the outputs are split", DUMP_PROTOS)
            yield placing
