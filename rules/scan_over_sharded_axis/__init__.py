from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from hlolint.analysis.advice import Advice
from hlolint.analysis.attribution import attribution_of
from hlolint.analysis.costs import Cost
from hlolint.api import (
    Collective,
    Example,
    Finding,
    Instruction,
    Program,
    Rule,
    Source,
    device_grid,
    format_bytes,
    place,
)
from hlolint.graph import annotated
from hlolint.topology import TopologyError
from hlolint.wording import plural

if TYPE_CHECKING:
    from .scans import Scan

_WINDOW = """
HloModule running_sum, num_partitions=2
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}
ENTRY main {
  x = f32[8,64] parameter(0), sharding={devices=%s<=[2]}
  zero = f32[] constant(0)
  ROOT y = f32[8,64] reduce-window(x, zero), window={%s}, to_apply=add
}"""
_RUNNING = "size=1x64 pad=0_0x63_0"


class ScanOverShardedAxis(Rule):
    """A cumulative op or `lax.scan` runs along a sharded dimension.

    Each element of a scan needs all those before it, so the shards cannot work alone. For `cumsum` and similar ops XLA
    gathers the whole axis on every device; for `lax.scan` every device repeats all the steps; and `associative_scan`
    becomes a chain of collectives. That is a warning at any size, since it grows with the real shapes.

    It is an error where the partitioned program is wrong. Up to jax 0.4.28, XLA joins the pieces of a tree-shaped scan
    (`associative_scan`, and `cumsum` and similar ops on CPU) by an all-reduce that adds in each shard's padding.

    Shard another dimension around the scan. If the axis must stay sharded,
    scan each block inside `shard_map`, and add the totals of the blocks before it.
    """

    name = "scan-over-sharded-axis"
    effect = "wrong-result"
    needs_known_ops = True
    failing = (Example(_WINDOW % ("[1,2]", _RUNNING)), Example(_WINDOW % ("[1,2]", "size=1x64 pad=0_0x0_63")))
    passing = (Example(_WINDOW % ("[2,1]", _RUNNING)), Example(_WINDOW % ("[1,2]", "size=1x4 pad=0_0x3_0")))

    def check(self, program: Program) -> Iterator[Finding]:
        first = program.first
        if device_grid(first).partitions == 1:
            return
        if first.is_partitioned:
            self.skip("it needs the module before optimizations: lint the whole dump folder")
            return
        opcodes = first.by_opcode
        has_candidates = "reduce-window" in opcodes or "scan" in opcodes or "pad" in opcodes or "while" in opcodes
        if not has_candidates or not (annotated(first) or first.shardy_meshes):
            return
        from .scans import split_scans
        from .traffic import caused_by, summed_padding

        taken: set[Instruction] = set()
        for scan in split_scans(first):
            final = program.per_device
            if final is None:
                if not scan.is_split_by_result:
                    yield self._costly(program, scan, None)
            elif scan.form == "tree" and (join := summed_padding(scan, program.partitioned or final)):
                yield self._wrong(program, scan, join, caused_by(scan, final, taken))
            elif (traffic := caused_by(scan, final, taken)) and not _is_only_a_reshard(scan, traffic):
                taken.update(collective.instruction for collective in traffic)
                yield self._costly(program, scan, traffic)

    def _wrong(self, program: Program, scan: "Scan", join: Instruction, traffic: list[Collective]) -> Finding:
        return self._report(
            program,
            scan,
            "gives wrong values",
            is_wrong=True,
            culprit=(join, "this joins two pieces, and adds in the padding of each shard"),
            traffic=traffic,
            note="XLA masks that padding from jax 0.4.29 on, but the scan stays slow",
        )

    def _costly(self, program: Program, scan: "Scan", traffic: list[Collective] | None) -> Finding:
        if traffic is None:
            shards, whole = scan.split.shards, scan.scanned.shape.bytes
            moved = format_bytes(whole * (shards - 1) // shards)
            note = "no partitioned module is in the dump, so the figure is an estimate"
            if scan.form == "tree":
                note += ", and it cannot show whether the values are wrong, as they are up to jax 0.4.28"
            return self._report(program, scan, f"moves up to {moved} to each device", note=note)
        moved = format_bytes(sum(collective.wire_bytes * collective.runs.count for collective in traffic))
        largest = max(traffic, key=lambda collective: collective.wire_bytes)
        count = (
            plural(len(traffic), "collective")
            if len(traffic) > 1
            else f"{'an' if largest.kind[0] == 'a' else 'a'} {largest.kind}"
        )
        return self._report(
            program,
            scan,
            f"sends {moved} from each device in {count}",
            culprit=(largest.instruction, "the largest of them" if len(traffic) > 1 else "made for the scan"),
            traffic=traffic,
            note=f"every device also repeats all {scan.length:,} steps" if scan.form == "loop" else "",
        )

    def _report(
        self,
        program: Program,
        scan: "Scan",
        consequence: str,
        *,
        is_wrong: bool = False,
        culprit: tuple[Instruction, str] | None = None,
        traffic: list[Collective] | None = None,
        note: str = "",
    ) -> Finding:
        from .traffic import op_with_line

        split, shape, origin = scan.split, scan.scanned.shape, attribution_of(op_with_line(scan))
        over = f" over {', '.join(map(repr, split.axes))}" if split.axes else ""
        focus = {"window": "window", "opcode": "dimensions", "tree": "slice"}.get(scan.form, "opcode")
        related = [place(split.origin, f"dimension {scan.axis} is split because of this", focus="sharding")]
        related += [place(*culprit)] if culprit else []
        sent = [collective.instruction for collective in traffic or ()]
        return self.finding(
            "error" if is_wrong else "warning",
            f"a scan along dimension {scan.axis} of {shape}, which is split {split.shards} ways{over}, {consequence}",
            place(
                scan.instruction,
                "the scan starts here" if scan.form == "tree" else "the scan",
                focus=focus,
                source=origin,
            ),
            related=related,
            notes=[note] if note else (),
            help=_advice(scan, program),
            cause=(origin.source or str(shape), scan.axis, split.shards),
            involves=[*_slices_of(scan, origin.source), *sent, *(culprit[:1] if culprit else ())],
            cost=None if is_wrong else self._cost(program, sent),
        )

    def _cost(self, program: Program, sent: list[Instruction]) -> Cost | None:
        with suppress(TopologyError):  # the finding holds on any machine
            return self.time_cost(program, dict.fromkeys(sent, 1.0)) if sent else None
        return None


def _slices_of(scan: "Scan", line: Source | None) -> list[Instruction]:
    """A tree cuts and joins at odd lengths, also in its gradient, which is no fault of their own."""
    ops = scan.instruction.module.find("slice", "concatenate", "pad") if scan.form == "tree" and line else ()
    return [op for op in ops if attribution_of(op).source == line]


def _is_only_a_reshard(scan: "Scan", traffic: list[Collective]) -> bool:
    """A tree that really runs on shards passes halos between them."""
    return scan.is_split_by_result and all(collective.kind != "collective-permute" for collective in traffic)


def _advice(scan: "Scan", program: Program) -> str:
    rank = scan.scanned.shape.rank
    other = next(
        (axis for axis in range(rank) if axis != scan.axis and scan.scanned.shape.dims[axis] % scan.split.shards == 0),
        None,
    )
    instead = f", and split dimension {other} instead" if other is not None else ""
    return (
        f"keep dimension {scan.axis} whole around the scan: give it None in the partition spec{instead}. "
        f"To do so only here, shard the scan's input and result with {Advice(program).reshard()}"
    )
