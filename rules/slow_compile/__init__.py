from collections.abc import Iterator

from hlolint.api import Example, Finding, Program, Rule, place
from hlolint.hlo import Computation, Module

_FOLDED = """
HloModule order
less {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT is_less = pred[] compare(a, b), direction=LT
}}
ENTRY main {{
  scores = f32[1000000] {}
  ROOT sorted = f32[1000000] sort(scores), dimensions={{0}}, to_apply=less
}}"""
_STEP = '  h{1} = f32[16] dot({2}, h{0}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, metadata={{source_file="rnn.py" source_line=11}}\n'
_OPS_PER_ARGUMENT = 100
"""A model with unrolled layers has some tens of instructions for each weight."""
_LARGE_CONSTANT = 1 << 12


def _recurrence(steps: int) -> Example:
    lines = "".join(_STEP.format(step, step + 1, "w") for step in range(steps))
    return Example(
        f"HloModule rnn\nENTRY main {{\n  w = f32[16,16] parameter(0)\n  h0 = f32[16] parameter(1)\n{lines}}}"
    )


class SlowCompile(Rule):
    """The program is written in a way that makes it slow to compile.

    A Python loop under `jit` is unrolled: each trip adds its ops to the program, and compile time grows faster than
    their number. Write it with `lax.scan` or `lax.fori_loop`. It is reported from `min_repeats` trips and
    `min_instructions` in all, and needs source lines in the dump. Unrolled layers, which each have weights of their own,
    are not reported, and nor is a loop with collectives, which is usually unrolled to overlap them.

    XLA computes an op on constants while it compiles, in a slow interpreter on one thread. For a reduction, a window, a
    sort or a scatter, that takes about a second for each million steps; jax 0.12 is often quicker. Pass the array as an
    argument, or put it through `jax.lax.optimization_barrier`. Less than `min_folded_steps` is not reported, and nor is
    an op that is still there in the final module.
    """

    name = "slow-compile"
    effect = "time"
    is_general = True
    defaults = {"min_instructions": 1500, "min_repeats": 50, "min_folded_steps": 5_000_000}  # noqa: RUF012
    failing = (Example(_FOLDED.format("constant({...})")), _recurrence(1500))
    passing = (Example(_FOLDED.format("parameter(0)")), _recurrence(12))

    def check(self, program: Program) -> Iterator[Finding]:
        yield from self._unrolled(program.first)
        yield from self._folded(program)

    def _unrolled(self, module: Module) -> Iterator[Finding]:
        least = max(self.options["min_instructions"], _OPS_PER_ARGUMENT * len(module.entry.parameters))
        sizes = _inlined_sizes(module)
        for computation, size in sizes.items():
            if size >= least and len(computation.instructions) >= self.options["min_repeats"]:
                from .unrolling import unrolled_loop

                loop = unrolled_loop(computation, sizes, self.options["min_repeats"])
                if loop and loop.instructions >= self.options["min_instructions"]:
                    yield self.warning(
                        f"a Python loop is unrolled into {loop.instructions:,} instructions, which are slow to compile",
                        place(loop.op, f"the program has this op {loop.repeats:,} times"),
                        help="write the loop with `lax.scan` or `lax.fori_loop`, with no large `unroll`, "
                        "so that its body is compiled once",
                        data={"instructions": loop.instructions, "repeats": loop.repeats},
                    )

    def _folded(self, program: Program) -> Iterator[Finding]:
        module = program.first
        large = {constant for constant in module.find("constant") if constant.shape.size >= _LARGE_CONSTANT}
        if not large and not module.find("reduce-window"):
            return
        from .folding import folded_ops

        for op, steps, constants in folded_ops(program, large, self.options["min_folded_steps"]):
            yield self.warning(
                f"XLA computes this `{op.opcode}` of {op.operands[0].shape} while it compiles, since its inputs are constants",
                place(op, f"{steps:,} steps in a slow interpreter"),
                help="pass the array to the jitted function as an argument, "
                "or put it through `jax.lax.optimization_barrier(x)` before this op",
                involves=constants,
                data={"steps": steps},
            )


def _inlined_sizes(module: Module) -> dict[Computation, int]:
    """How many instructions each computation has, once XLA has copied its callees for each caller."""
    sizes = {computation: len(computation.instructions) for computation in module.computations}
    for op in module.find("call", "while", "conditional"):  # callees come first
        sizes[op.computation] += sum(sizes[callee] for callee in op.callees)
    return sizes
