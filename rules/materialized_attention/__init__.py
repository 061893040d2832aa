from collections.abc import Iterator

from hlolint.api import Example, Finding, Program, Rule

_MODULE = """
HloModule attend
ENTRY main {{
  q = bf16[16,{0},128] parameter(0)
  k = bf16[16,{0},128] parameter(1)
  v = bf16[16,{0},128] parameter(2)
  scores = bf16[16,{0},{0}] dot(q, k), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
    lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
  weights = bf16[16,{0},{0}] exponential(scores)
  ROOT mixed = bf16[16,{0},128] dot(weights, v), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
    lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
}}"""


class MaterializedAttention(Rule):
    """Large attention scores go through memory.

    Plain attention writes a score for each pair of a query and a key, and reads them again for the softmax and for the
    product with the values. They grow with the square of the sequence, so at a few thousand positions they take more
    time and memory than the weights do. A fused kernel keeps one block of them on the chip, and never stores them.

    Use a fused kernel: cuDNN's on a GPU, or splash attention on a TPU. `jax.nn.dot_product_attention` and Flax's
    attention layers store the scores unless they are told to use one. Where no kernel fits, attend in blocks of
    queries, which bounds the memory.

    It is a warning if queries and keys both have `min_positions`, and the scores take `min_share` of the step's time or
    of device memory. From half that length it is a note, or a warning if they take half the step. A CPU has no fused
    kernel, so without `--topology` a warning needs twice the share, and 1 GiB of scores. Attention that is already
    written in blocks, as ring attention or a `lax.map` over the queries is, is not reported.
    """

    name = "materialized-attention"
    effect = "time"
    needs_known_ops = True
    is_general = True
    defaults = {"min_positions": 4096, "min_share": 0.15}  # noqa: RUF012
    failing = (Example(_MODULE.format(8192)),)
    passing = (Example(_MODULE.format(256)),)

    def check(self, program: Program) -> Iterator[Finding]:
        shortest = self.options["min_positions"] / 2
        exponentials = program.first.find("exponential")
        if not (square := [op for op in exponentials if sum(size >= shortest for size in op.shape.dims) >= 2]):
            return
        from .softmaxes import whole_attentions

        for alike in whole_attentions(square, shortest):
            from hlolint.analysis.step import step_of

            from .findings import report

            step = step_of(program, self.context.topology)
            if step.is_per_device:
                yield from report(self, step, alike)
            else:
                self.skip_for_final_module()
