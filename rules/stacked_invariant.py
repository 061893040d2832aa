from collections.abc import Iterator
from typing import TYPE_CHECKING

from hlolint.analysis.costs import memory_cost
from hlolint.api import Example, Finding, Instruction, Program, Rule, Value, format_bytes, place
from hlolint.hlo.op_names import is_differentiated

if TYPE_CHECKING:
    from hlolint.analysis.saved_stacks import SavedStack

_MODULE = """
HloModule recur
body {{
  state = (s32[], f32[4096,4096], bf16[4096,4096], bf16[128,4096,4096]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  w = f32[4096,4096] get-tuple-element(state), index=1
  h = bf16[4096,4096] get-tuple-element(state), index=2
  saved = bf16[128,4096,4096] get-tuple-element(state), index=3
  cast = bf16[4096,4096] convert(w)
  next = bf16[4096,4096] dot(h, cast), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  slot = bf16[1,4096,4096] reshape({})
  zero = s32[] constant(0)
  more = bf16[128,4096,4096] dynamic-update-slice(saved, slot, i, zero, zero)
  one = s32[] constant(1)
  j = s32[] add(i, one)
  ROOT result = (s32[], f32[4096,4096], bf16[4096,4096], bf16[128,4096,4096]) tuple(j, w, next, more)
}}
condition {{
  state = (s32[], f32[4096,4096], bf16[4096,4096], bf16[128,4096,4096]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  steps = s32[] constant(128)
  ROOT more = pred[] compare(i, steps), direction=LT
}}
ENTRY main {{
  zero = s32[] constant(0)
  w = f32[4096,4096] parameter(0)
  h = bf16[4096,4096] parameter(1)
  nothing = bf16[] constant(0)
  empty = bf16[128,4096,4096] broadcast(nothing), dimensions={{}}
  start = (s32[], f32[4096,4096], bf16[4096,4096], bf16[128,4096,4096]) tuple(zero, w, h, empty)
  ROOT loop = (s32[], f32[4096,4096], bf16[4096,4096], bf16[128,4096,4096]) while(start),
    condition=condition, body=body, metadata={{op_name="jit(step)/jvp()/while"}}
}}"""
_MOST_STACKS = 16  # a loop's stacks count together, so each may be this many times smaller than `min_bytes`


class StackedInvariant(Rule):
    """A scan saves the same value for the backward pass in every iteration.

    What the backward pass needs of an iteration is stacked, with a slot for each. That also happens to a value that the
    body computes only from arrays that never change, such as the bf16 cast of an f32 weight in a recurrent cell, or a
    mask. The stack then holds as many equal copies as the scan has iterations.

    Compute the value before the scan, and let the body use the result. For a layer that casts its own weights, cast
    them before you call it. `jax.checkpoint` around the body also helps, but repeats the body's work.

    Less than `min_bytes` of copies in one scan is not reported. It is a note if they take less than `min_share` of the
    device's memory, or of the program's where the machine is not known.
    """

    name = "stacked-invariant"
    effect = "memory"
    defaults = {"min_bytes": 1 << 30, "min_share": 0.05}  # noqa: RUF012
    failing = (Example(after=_MODULE.format("cast")),)
    passing = (Example(after=_MODULE.format("h")),)

    def check(self, program: Program) -> Iterator[Finding]:
        least = self.options["min_bytes"]
        if not any(is_differentiated(op.op_name) and op.shape.bytes >= least for op in program.last.find("while")):
            return
        from hlolint.analysis.saved_stacks import saved_stacks

        by_loop: dict[Instruction, dict[SavedStack, Value]] = {}
        for stack in saved_stacks(program.last, least / _MOST_STACKS):
            if slot := stack.invariant:
                by_loop.setdefault(stack.loop.op.instruction, {})[stack] = slot
        if by_loop and program.after is None:
            self.skip_for_final_module()  # only it shows which stacks are kept, and their size on a device
            return
        for loop, slots in by_loop.items():
            spare = sum(stack.array.shape.bytes - slot.shape.bytes for stack, slot in slots.items())
            if spare >= least:
                yield self._report(program, loop, slots, spare)

    def _report(self, program: Program, loop: Instruction, slots: "dict[SavedStack, Value]", spare: int) -> Finding:
        from hlolint.analysis.reasons import argument_behind
        from hlolint.graph import signature_of

        stack = max(slots, key=lambda stack: stack.array.shape.bytes)
        shape, cost = stack.array.shape, memory_cost(spare, program, self.context.topology)
        argument = argument_behind(slots[stack])
        leaf = argument and signature_of(program.last, program.first).arguments.get(
            (argument.instruction, argument.path)
        )
        is_cast = leaf and leaf.local.element_type != shape.element_type
        fix = "compute it before the scan, and let the body use the result"
        if is_cast:
            fix = "cast the weights before the scan, with `jax.tree.map(lambda w: w.astype(dtype), params)`"
        around = place(loop, "the scan")
        what = "the same value" if len(slots) == 1 else f"the same {len(slots)} values"
        return self.finding(
            "warning" if cost.share is None or cost.share >= self.options["min_share"] else "note",
            f"a scan stacks {what} for the backward pass in each of its {shape.dims[0]:,} iterations: "
            f"{format_bytes(spare)} of copies on each device",
            place(stack.array.instruction, f"each slot of {shape} is the same", focus="shape").or_line_of(around),
            related=[around],
            notes=[f"this one is {f'the {shape.element_type} cast of' if is_cast else 'made of'} `{leaf.name}`"]
            if leaf
            else [],
            help=fix,
            cause=around.source or loop.name,
            cost=cost,
            data={"bytes": spare, "iterations": shape.dims[0]},
        )
