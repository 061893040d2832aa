from collections.abc import Iterator

from hlolint.analysis.advice import Advice, random_numbers_fix
from hlolint.analysis.costs import memory_cost
from hlolint.api import Example, Finding, Program, Rule, device_grid, format_bytes, place
from hlolint.graph import Leaf, signature_of

_WEIGHT = """
HloModule logits, num_partitions=8
ENTRY main {{
  w = f32[8192,65536] parameter(0), sharding={}
  x = f32[512,8192] parameter(1), sharding={{devices=[8,1]<=[8]}}
  ROOT y = f32[512,65536] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}"""
_SCORES = """
HloModule scores, num_partitions=8
ENTRY main {{
  q = f32[32768,64] parameter(0), sharding={}
  k = f32[32768,64] parameter(1), sharding={{replicated}}
  scores = f32[32768,32768] dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
  ROOT y = f32[32768,64] dot(scores, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}"""
_GATHERED = """
HloModule fsdp, num_partitions=8
ENTRY main {
  w = f32[4096,32768] parameter(0), sharding={devices=[8,1]<=[8]}
  whole = f32[32768,32768] all-gather(w), dimensions={0}, replica_groups=[1,8]<=[8],
    channel_id=1, use_global_device_ids=true
  ROOT cast = bf16[32768,32768] convert(whole)
}"""
_SPLIT = "{devices=[8,1]<=[8]}"


class LargeReplicatedTensor(Rule):
    """Every device holds the whole of a large array.

    An argument that was never given a sharding is copied to every device. So is a value computed only from replicated
    ones, such as a score matrix made from two small inputs: every device then repeats the work, too. More devices bring
    no more room for either.

    Give an argument a sharding when you create it. Give a computed value one where it is made: with
    `with_sharding_constraint` on Auto axes, `out_sharding=` on Explicit axes, or `mark_sharding` in PyTorch/XLA. Random
    numbers can be split only with `jax_threefry_partitionable` on.

    Arrays smaller than `min_bytes` are not reported. Nor is the result of an all-gather, such as a layer's weights in
    FSDP, or an array that is split over some mesh axes and copied over the rest.
    """

    name = "large-replicated-tensor"
    effect = "memory"
    needs_known_ops = True
    defaults = {"min_bytes": 1 << 30}  # noqa: RUF012
    failing = (Example(_WEIGHT.format("{replicated}")), Example(after=_SCORES.format("{replicated}")))
    passing = (Example(_WEIGHT.format(_SPLIT)), Example(after=_SCORES.format(_SPLIT)), Example(after=_GATHERED))

    def check(self, program: Program) -> Iterator[Finding]:
        devices = device_grid(program.first).partitions
        if devices < 2:
            return

        from .whole_values import whole_values

        least, advice = self.options["min_bytes"], Advice(program)
        has_large = any(parameter.shape.bytes >= least for parameter in program.last.entry.parameters)
        arguments = signature_of(program.first, program.last).arguments.values() if has_large else ()
        large = [leaf for leaf in arguments if leaf.local.bytes >= least and not leaf.is_on_host]
        if any(leaf.is_replicated is None for leaf in large):
            self.skip("the dump does not say how a large argument is sharded")
        whole = sorted((leaf for leaf in large if leaf.is_replicated), key=lambda leaf: -leaf.local.bytes)
        if whole:
            yield self._arguments(program, whole, devices)
        if program.per_device is None:
            self.skip_for_final_module()
            return
        sizes, origins = {leaf.local.size for leaf in whole}, set()
        computed = list(whole_values(program, least))
        for found in computed:
            shape = found.value.shape
            # What follows from one replicated array, or is its gradient, goes away with it.
            if found.origin in origins or {found.origin.shape.size, shape.size} & sizes:
                continue
            origins.add(found.origin)
            sizes.add(shape.size)
            op = found.op
            at = place(found.value.instruction, f"{shape} is not sharded", focus="shape")
            at = at.or_line_of(place(op))
            size = format_bytes(shape.bytes)
            how = advice.compute_in_shards(op, is_result=found.is_result)
            fix = f"give it a sharding with {how}; split {devices} ways it takes {format_bytes(shape.bytes / devices)}"
            yield self.warning(
                f"a computed {shape} is whole on each of {devices} devices: {size}",
                at,
                help=random_numbers_fix(program, op) or fix,
                cause=at.source or str(shape),
                involves=[op, *(other.value.instruction for other in computed if other.origin == found.origin)],
                cost=memory_cost(shape.bytes, program, self.context.topology),
                data={"bytes": shape.bytes, "devices": devices},
            )

    def _arguments(self, program: Program, whole: list[Leaf], devices: int) -> Finding:
        total = sum(leaf.local.bytes for leaf in whole)
        others = f" and {len(whole) - 1} more are" if whole[1:] else " is"
        counted = f" in arrays of {format_bytes(self.options['min_bytes'])} or more" if whole[1:] else ""
        them, they_take = ("them", f"these {len(whole)} take") if whole[1:] else ("it", "it takes")
        return self.warning(
            f"the argument `{whole[0].name}`{others} whole on each of {devices} devices: {format_bytes(total)}{counted}",
            place(whole[0].value.instruction, f"{whole[0].local} is not sharded", focus="shape"),
            related=[place(b.value.instruction, format_bytes(b.local.bytes), focus="shape") for b in whole[1:4]],
            help=f"shard {them} with {Advice(program).place_argument()}; "
            f"split {devices} ways {they_take} {format_bytes(total / devices)}",
            cost=memory_cost(total, program, self.context.topology),
            data={"bytes": total, "devices": devices},
        )
