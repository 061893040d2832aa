from collections.abc import Iterator

from hlolint.analysis.costs import memory_cost
from hlolint.analysis.frameworks import is_eager_helper, is_tensorflow
from hlolint.api import Example, Finding, Instruction, Program, Rule, format_bytes, is_torch, place
from hlolint.graph import Leaf, signature_of

_STEP = """
HloModule step{}
ENTRY main {{
  w = f32[16384,8192] parameter(0)
  gradient = f32[16384,8192] parameter(1)
  rate = f32[] constant(0.01)
  rates = f32[16384,8192] broadcast(rate), dimensions={{}}
  change = f32[16384,8192] multiply(rates, gradient)
  ROOT new = f32[16384,8192] subtract(w, change)
}}"""
_CACHE = """
HloModule decode
ENTRY main {
  cache = bf16[65536,4096] parameter(0)
  row = bf16[1,4096] parameter(1)
  position = s32[] parameter(2)
  zero = s32[] constant(0)
  ROOT new = bf16[65536,4096] dynamic-update-slice(cache, row, position, zero)
}"""
_RESIDUAL = """
HloModule layer
ENTRY main {
  x = f32[16384,8192] parameter(0)
  w = f32[8192,8192] parameter(1)
  branch = f32[16384,8192] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT y = f32[16384,8192] add(x, branch)
}"""
_MOST_NAMED = 3


class MissedDonation(Rule):
    """State is updated but not donated, so the device holds it twice.

    A step that takes weights, optimizer state or a cache and returns the next version needs room for both versions,
    unless the old one is donated. With donation, XLA updates it in place.

    In JAX, pass `donate_argnums` or `donate_argnames` to `jit`, and do not use the old value after the call.
    PyTorch/XLA donates by itself, but only at `torch_xla.sync()`.

    An argument counts as state if a result is that argument plus a gradient or a scaled step, a running average of it,
    or that argument with a part overwritten. A result that only has its shape, as in a forward pass, does not count.
    Less than `min_bytes` in all, on each device, is not reported.
    """

    name = "missed-donation"
    needs_header = True
    effect = "memory"
    needs_known_ops = True
    defaults = {"min_bytes": 256 << 20}  # noqa: RUF012
    failing = (Example(_STEP.format("")), Example(_CACHE))
    passing = (
        Example(_STEP.format(", input_output_alias={ {}: (0, {}, may-alias) }")),
        Example(_STEP.format(", buffer_donor={ (0, {}) }")),
        Example(_RESIDUAL),
    )

    def check(self, program: Program) -> Iterator[Finding]:
        least = self.options["min_bytes"]
        last = program.last
        taken = {alias.output_index for alias in last.aliases}
        if sum(leaf.bytes for path, leaf in last.entry.root.shape.indexed_leaves() if path not in taken) < least:
            return

        state = _undonated_state(program)
        total = sum(leaf.local.bytes for leaf in state)
        largest = sorted(state, key=lambda leaf: (state[leaf] is None, -leaf.local.bytes))
        update = state[largest[0]] if state else None
        if total < least or update is None or is_eager_helper(program.first):
            return
        # JAX names each array by its path in the argument: `state.params['w']`.
        arguments = list(dict.fromkeys(b.name.partition("[")[0].partition(".")[0] for b in state))
        is_named = all(leaf.value.instruction.op_name for leaf in state)
        if is_torch(program.first):
            advice = (
                "end each step with `torch_xla.sync()` before reading any tensor, and keep no copy of the old state"
            )
        elif is_tensorflow(program.first):
            advice = "keep the state in `tf.Variable`s, and update them with `assign` inside the compiled function"
        elif is_named and not {"args", "kwargs"} & set(arguments):
            advice = (
                f"pass `donate_argnames={tuple(arguments)}` to `jax.jit`, and use only the returned values afterwards"
            )
        else:
            advice = "name the state in `donate_argnums` of `jax.jit`, and use only the returned values afterwards"
        subject = f"`{largest[0].name}` and {len(state) - 1} more are" if len(state) > 1 else f"`{largest[0].name}` is"
        listed = ", ".join(f"`{b.name}` {format_bytes(b.local.bytes)}" for b in largest[:_MOST_NAMED])
        yield self.warning(
            f"{subject} updated but not donated, so each device holds a second {format_bytes(total)}",
            place(update, "the next version needs a buffer of its own"),
            related=[place(largest[0].value.instruction, "not donated", focus="shape")],
            notes=[f"the largest: {listed}"] if len(state) > 1 else [],
            help=advice,
            cost=memory_cost(total, program, self.context.topology),
            data={"bytes": total, "arguments": [leaf.name for leaf in largest]},
        )


def _undonated_state(program: Program) -> dict[Leaf, Instruction | None]:
    """Each argument that a result could replace, with the op that updates it, if any does."""
    from .state_updates import descents

    modules = program.first, program.last
    signature = signature_of(*modules)
    aliases = [alias for module in modules for alias in module.aliases]
    donated = {(a.parameter, a.parameter_index) for a in aliases} | {d for module in modules for d in module.donors}
    taken = {alias.output_index for alias in aliases}
    results = [result for result in signature.results if result.value.path not in taken and not result.is_on_host]

    free = {
        leaf.value: leaf
        for leaf in signature.arguments.values()
        if (leaf.number, leaf.value.path) not in donated and not leaf.is_on_host
    }
    shapes = {leaf.local for leaf in free.values()}
    state = {}
    for result in results:
        found = descents(result.value) if result.local in shapes else ()
        fitting = [old for old in found if old.argument in free and free[old.argument].local == result.local]
        if fitting:  # a loop or a conditional also has a path on which nothing is updated
            argument, update = min(fitting, key=lambda old: old.update is None)
            state[free.pop(argument)] = update
    return state
