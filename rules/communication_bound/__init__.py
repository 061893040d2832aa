from collections.abc import Iterator
from typing import TYPE_CHECKING

from hlolint.analysis.small_shapes import has_little_traffic
from hlolint.api import Example, Finding, Program, Rule

if TYPE_CHECKING:
    from hlolint.analysis.step import Step

_FSDP = """
HloModule layer, num_partitions=8
ENTRY main {{
  x = bf16[{tokens},8192] parameter(0)
  w = bf16[1024,32768] parameter(1)
  whole = bf16[8192,32768] all-gather(w), dimensions={{0}}, replica_groups=[1,8]<=[8],
    channel_id=1, use_global_device_ids=true
  ROOT y = bf16[{tokens},32768] dot(x, whole), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}"""
_SHORTEST_SECONDS = 1e-3  # the latency of its collectives bounds any tiny program
_LEAST_STACK_SHARE = 0.15


class CommunicationBound(Rule):
    """The collectives take much longer than the compute.

    Even if all of them overlapped with the compute, the devices would wait for their links. The finding names the
    costliest collective, why it is there, and the cure:

    - The traffic of weights and gradients is the same for any batch, so a larger batch on each device hides it.
    - The traffic of activations grows with the batch. The axis that splits the layers must then be shorter.
    - Where each device gathers a whole stack of experts, sending the tokens to the experts moves far fewer bytes. This
      is reported from 15% of the step, even if the compute takes longer.

    The collectives must take `min_ratio` times as long as all other ops, by the model of `hlolint time`. If the step takes
    under 10 ms it is a note, and so it is up to four times that ratio for a collective that you wrote. Where the
    machine is not known, all devices are taken to have fast links. A program without matrix products is not reported.

    The cost is the time by which the collectives outlast the compute. Where another finding names their cause, this one
    becomes a part of it.
    """

    name = "communication-bound"
    effect = "time"
    is_consequence = True
    defaults = {"min_ratio": 1.3}  # noqa: RUF012
    failing = (Example(after=_FSDP.format(tokens=64)),)
    passing = (Example(after=_FSDP.format(tokens=8192)),)

    def check(self, program: Program) -> Iterator[Finding]:
        if not self.partitioned_module(program) or has_little_traffic(program.last):
            return
        from hlolint.analysis.step import step_of

        step = step_of(program, self.context.topology)
        if step.products and step.most_seconds_of(step.traffic.transfers) >= _SHORTEST_SECONDS:
            yield from self._check_step(step)

    def _check_step(self, step: "Step") -> Iterator[Finding]:
        least_ratio, transfers = self.options["min_ratio"], step.traffic.transfers
        is_bound = step.most_seconds_of(transfers) >= least_ratio * step.least_busy_seconds and (
            step.communication_seconds >= max(least_ratio * step.busy_seconds, _SHORTEST_SECONDS)
        )
        gathers = [t for t in transfers if t.kind == "all-gather" and t.instruction.operands[0].shape.rank > 2]
        are_slow = 2 * step.most_seconds_of(gathers) >= _LEAST_STACK_SHARE * step.product_seconds
        may_gather_stacks = are_slow and step.program.before is not None
        if not (is_bound or may_gather_stacks):
            return
        from .findings import bound_step, gathered_stacks

        stacks = gathered_stacks(self, step, gathers, _LEAST_STACK_SHARE) if may_gather_stacks else None
        if stacks:
            yield stacks
        elif is_bound:
            yield bound_step(self, step)
