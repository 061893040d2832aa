from collections.abc import Iterator

from hlolint.analysis.small_shapes import has_products
from hlolint.api import Example, Finding, Instruction, Program, Rule, device_grid

_FRAMES = """
HloModule frames, num_partitions=4
ENTRY main {{
  x = bf16[{frames},65536,4096] parameter(0), sharding={{devices=[4,1,1]<=[4]}}
  w = bf16[4096,4096] parameter(1), sharding={{replicated}}
  ROOT y = bf16[{frames},65536,4096] dot(x, w), lhs_contracting_dims={{2}}, rhs_contracting_dims={{0}}
}}"""
_TWO_FRAMES = """
HloModule frames, num_partitions=4
ENTRY main {
  x = bf16[2,65536,4096] parameter(0), sharding={devices=[4,1,1]<=[4]}
  w = bf16[4096,4096] parameter(1), sharding={replicated}
  ROOT y = bf16[2,65536,4096] dot(x, w), lhs_contracting_dims={2}, rhs_contracting_dims={0}
}"""


class UnevenSharding(Rule):
    """A mesh axis does not divide the dimension that it splits.

    JAX refuses this for an argument, but not for a sharding constraint or for what follows from a slice or a reshape.
    XLA then pads the dimension to the next multiple: 5 frames on 4 devices become 8, and the devices compute on the
    padding. Where a reshape makes such a dimension, as with 12 heads on 8 devices, XLA gathers the array again and
    repeats the work.

    Give the axis a size that divides the dimension, split another dimension along it, or make the dimension a multiple.
    Where it is only a step of a shift, as in `concatenate([new, x[:-1]])`, use `jnp.roll` and `jnp.where`.

    It is reported if the padding is `min_share` of a device's work, so a vocabulary of 50,257 on 8 devices is not; or if
    it takes that share of the step's time, together with the gathers and the repeated work. In a step shorter than
    `min_step_seconds`, it is a note.
    """

    name = "uneven-sharding"
    effect = "time"
    defaults = {"min_share": 0.05, "min_step_seconds": 0.001}  # noqa: RUF012
    failing = (Example(_FRAMES.format(frames=5), _TWO_FRAMES),)
    passing = (Example(_FRAMES.format(frames=8), _TWO_FRAMES),)

    def check(self, program: Program) -> Iterator[Finding]:
        if device_grid(program.first).partitions < 2:
            return
        if not has_products(program.first) and not any(map(_is_padded, program.first.calls_having("constraint"))):
            return
        if program.first.is_partitioned:
            self.skip("it needs the module before optimizations: lint the whole dump folder")
            return
        from hlolint.analysis.copies import mesh_use_of

        from .dimensions import uneven_dimensions

        use = mesh_use_of(program, self.context.topology)
        found = uneven_dimensions(use)
        if found and not use.step.is_per_device:
            self.skip_for_final_module()
        elif found:
            from .findings import report

            yield from filter(None, (report(self, use, group) for group in found))


def _is_padded(constraint: Instruction) -> bool:
    tiles = constraint.sharding.tiles if constraint.sharding else ()
    return any(size % count for size, count in zip(constraint.shape.dims, tiles, strict=False) if count)
