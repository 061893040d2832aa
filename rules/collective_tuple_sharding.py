from collections.abc import Iterator

from hlolint.analysis.shardings import leaf_misfit, tuple_misfit
from hlolint.api import (
    Example,
    Finding,
    Instruction,
    Module,
    Program,
    Rule,
    Value,
    device_grid,
    is_torch,
    place,
    value_graph,
)
from hlolint.graph import annotated, has_shardy_marks, walk
from hlolint.hlo.ops import COLLECTIVES

_MODULE = """
HloModule gradients, num_partitions=2
add {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}}
ENTRY main {{
  x = f32[4,64] parameter(0){}
  token = f32[] parameter(1)
  both = (f32[4,64], f32[]) all-reduce(x, token), replica_groups={{}}, to_apply=add{}
  ROOT y = f32[4,64] get-tuple-element(both), index=0
}}"""
_SHARDED = ", sharding={replicated}"
_COPY_OPERAND_SHARDING = ("all-reduce", "reduce-scatter")  # propagation passes other collectives by


class CollectiveTupleSharding(Rule):
    """A collective's result and its sharding disagree about being a tuple.

    Either the collective has a tuple sharding that does not match its result, which XLA rejects. Or an all-reduce or
    reduce-scatter returns a tuple and has no sharding at all, in a program that XLA partitions with GSPMD. Propagation then copies an operand's array
    sharding onto the tuple, and the compiler aborts with `Check failed: IsTuple()`.

    PyTorch/XLA makes the second kind when `xm.all_reduce` (or `xm.optimizer_step`, which calls it) runs in SPMD mode:
    it adds a token operand, so even one tensor makes a tuple. In SPMD mode a tensor is already global, and XLA adds the
    collectives itself. Remove the call, and use `optimizer.step()`.
    """

    name = "collective-tuple-sharding"
    reads_fragments = True
    effect = "abort"
    failing = (
        Example(_MODULE.format(_SHARDED, "")),
        Example(_MODULE.format("", ", sharding={{replicated}}")),
        Example(_MODULE.format("", ", sharding={devices=[2,1]<=[2]}")),
    )
    passing = (
        Example(_MODULE.format(_SHARDED, ", sharding={{replicated}, {replicated}}")),
        Example(_MODULE.format(_SHARDED, _SHARDED)),
        Example(_MODULE.format("", "")),
        Example(
            _MODULE.format(_SHARDED, "").replace("all-reduce", "all-gather").replace("to_apply=add", "dimensions={0}")
        ),
    )

    def check(self, program: Program) -> Iterator[Finding]:
        module = program.first
        if program.finished and program.last is not module:
            return  # XLA compiled it
        will_propagate = not program.finished and not program.last.is_partitioned and _is_for_gspmd(module)
        will_propagate = will_propagate and not module.is_fragment  # the order of propagation depends on the rest
        if not will_propagate and not any(i.opcode != "parameter" for i in annotated(module)):
            return
        for collective in module.find(*COLLECTIVES):
            if collective.sharding:
                yield from self._check_annotation(collective)
            elif will_propagate and collective.shape.is_tuple and collective.opcode in _COPY_OPERAND_SHARDING:
                yield from self._check_propagation(collective)

    def _check_annotation(self, collective: Instruction) -> Iterator[Finding]:
        sharding, shape = collective.sharding, collective.shape
        misfit = tuple_misfit(sharding, shape) if sharding else None
        if sharding and sharding.kind != "tuple" and shape.is_tuple:
            unfit = next((leaf for leaf in shape.leaves if leaf_misfit(sharding, leaf, None)), None)
            misfit = (
                f"returns a tuple, but has the sharding of one array, which does not fit its {unfit}" if unfit else None
            )
        if misfit:
            yield self.error(
                f"the {collective.opcode} `{collective.name}` {misfit}",
                place(collective, focus="sharding"),
                help="give it one sharding for each array of its result: a tuple of them for a tuple, and a single one for an array",
            )

    def _check_propagation(self, collective: Instruction) -> Iterator[Finding]:
        origin = _sharded_origin(collective)
        if origin is None or not any(user.opcode == "get-tuple-element" for user in collective.users):
            return
        yield self.error(
            f"the {collective.opcode} `{collective.name}` returns a tuple and has no sharding, so XLA aborts with `Check failed: IsTuple()`",
            place(collective, f"a tuple of {len(collective.shape.elements)}, with no sharding", focus="shape"),
            related=[place(origin, "propagation copies this array sharding onto the tuple", focus="sharding")],
            help=(
                "in SPMD mode tensors are already global and XLA adds the collectives: remove xm.all_reduce and "
                "similar calls, and call optimizer.step() in place of xm.optimizer_step()"
                if is_torch(collective.module)
                else "give the collective a tuple sharding, or use one collective for each array"
            ),
        )


def _is_for_gspmd(module: Module) -> bool:
    grid = device_grid(module)
    if has_shardy_marks(module) or not annotated(module) or (grid.is_declared and grid.partitions == 1):
        return False
    return not any(leaf.mesh for i in annotated(module)[:20] if i.sharding for leaf in i.sharding.leaves)


def _sharded_origin(collective: Instruction) -> Instruction | None:
    """The nearest annotated value that its operands come from."""
    graph = value_graph(collective.module)

    def unannotated_inputs(value: Value) -> list[Value]:
        return [] if value.instruction.sharding else graph.inputs(value)

    for value in walk(graph.value(collective).operands, unannotated_inputs):
        leaves = value.instruction.sharding.leaves if value.instruction.sharding else ()
        if any(leaf.kind in ("replicated", "tiled") and not leaf.is_manual for leaf in leaves):
            return value.instruction
    return None
