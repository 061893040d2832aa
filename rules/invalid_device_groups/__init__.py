from collections.abc import Iterator

from hlolint.api import Example, Finding, Instruction, Module, Program, Rule, collectives, device_grid, place

from .groups import groups_misfit, permute_misfit, shape_misfit
from .pairing import cyclic_sends, unmatched_transfers, unpaired_starts

_MODULE = """
HloModule exchange, num_partitions=4
ENTRY main {{
  x = f32[8] parameter(0)
  ROOT y = {}
}}"""
_GATHER = _MODULE.replace(
    "{}", "f32[16] all-gather(x), dimensions={{0}}, channel_id=1, use_global_device_ids=true, replica_groups={}"
)
_PERMUTE = _MODULE.replace("{}", "f32[8] collective-permute(x), channel_id=1, source_target_pairs={}")
_HELP = {
    "replica_groups": "put each device in exactly one group, in groups that fit the shapes: check `axis_index_groups` (`groups` in PyTorch/XLA) against the mesh",
    "source_target_pairs": "name each device at most once as a source and once as a target: check `perm` (`pairs` in PyTorch/XLA) against the axis's size",
    "cycle": "use a collective-permute (`lax.ppermute`) in place of the send and the recv",
    "async": "give each start exactly one done, which takes the start as its operand",
    "transfer": "give each send one recv, with the same shape and the same pairs of devices",
}


class InvalidDeviceGroups(Rule):
    """A collective's groups do not fit, or half of a pair is missing.

    Groups must hold each device exactly once, and their size must fit the shapes of a gather, a scatter or an
    all-to-all. A permute may name a device once as a source and once as a target; a device that is nobody's target is
    fine, and gets zeros. Each start needs its done, and each send its recv. On a GPU, the pairs of one send must not form a cycle.
    XLA refuses to compile most of these, and
    hangs on the rest.

    JAX checks its own collectives, so look at lists of devices that were written for another number of devices: the
    `groups` of PyTorch/XLA's collectives, a custom lowering, or edited HLO.
    """

    name = "invalid-device-groups"
    reads_fragments = True
    effect = "abort"
    failing = (
        Example(_GATHER.format("{{0,1},{1,3}}")),
        Example(_GATHER.format("{{0,1}}")),
        Example(_GATHER.format("{{0,1},{2,4}}")),
        Example(_GATHER.format("{{0,1,2,3}}")),
        Example(_PERMUTE.format("{{0,1},{2,1}}")),
        Example(
            _MODULE.format("(f32[8], f32[8]) collective-permute-start(x), channel_id=1, source_target_pairs={{0,1}}")
        ),
    )
    passing = (Example(_GATHER.format("{{0,2},{1,3}}")), Example(_PERMUTE.format("{{0,1},{1,2}}")))

    def check(self, program: Program) -> Iterator[Finding]:
        findings = list(self._check(program, program.first))
        yield from findings or self.in_earliest_stage(program, self._check, since=program.first)

    def _check(self, program: Program, module: Module) -> Iterator[Finding]:
        for instruction, problem, focus in self._misfits(
            module, is_verified=module is not program.first and bool(program.finished)
        ):
            # The XLA that finished this compile accepted it, even if the current one would not.
            compiled = program.finished and program.last is not module and instruction.opcode != "collective-broadcast"
            yield self.finding(
                "warning" if compiled else "error",
                f"{instruction.opcode} `{instruction.name}` {problem}",
                place(instruction, focus=focus),
                help=_HELP[focus],
            )
        if module.is_fragment:
            self.skip("starts and sends are paired only in a whole module")
            return
        # A finished compile shows that its XLA accepted the cycle.
        is_accepted = program.backend == "tpu" or (program.finished and program.last is not program.first)
        cycles = () if is_accepted else cyclic_sends(module)
        for at, problem, kind, other in (*unpaired_starts(module), *unmatched_transfers(module), *cycles):
            related = [place(other, "this is the other op of the pair")] if other else []
            yield self.error(f"{at.opcode} `{at.name}` {problem}", at, related=related, help=_HELP[kind])

    def _misfits(self, module: Module, *, is_verified: bool) -> Iterator[tuple[Instruction, str, str]]:
        """Shapes are slow to read, and XLA has checked those of a module that it made itself (`is_verified`)."""
        verdicts: dict[object, str | None] = {}
        if not collectives(module):
            return
        whole_grid = device_grid(module)
        if not whole_grid.is_declared and whole_grid.devices > 1:
            self.skip("the module does not state its device count, so groups are checked only against each other")
        for collective in collectives(module):
            instruction, kind, mode, grid = collective.instruction, collective.kind, collective.mode, whole_grid
            focus = "source_target_pairs" if kind == "collective-permute" else "replica_groups"
            lacks_channel = mode == "cross-replica" and instruction.flag("use_global_device_ids")
            if module.is_fragment:  # people leave attributes out, so only those that are there count
                if instruction.attribute(focus) is None or (kind == "all-to-all" and _lacks_dimension(instruction)):
                    continue
                lacks_channel, grid = False, grid._replace(is_declared=grid.is_declared and "replica" not in mode)
            key: tuple[object, ...] = (instruction.opcode, collective.grouping, lacks_channel)
            if kind != "all-reduce" and not is_verified:
                key += (
                    instruction.shape,
                    instruction.attribute("dimensions"),
                    *(o.shape for o in instruction.operands),
                )
            if key not in verdicts:
                if kind == "collective-permute":
                    misfit = permute_misfit(instruction, mode, grid)
                    verdicts[key] = misfit and f"has pairs that {misfit}"
                elif lacks_channel and module.format == "proto":
                    verdicts[key] = None
                    self.skip("a proto does not tell channel 0 from no channel: add --xla_dump_hlo_as_text")
                elif lacks_channel:
                    verdicts[key] = "has `use_global_device_ids=true`, but no `channel_id`"
                else:
                    misfit = groups_misfit(kind, instruction.replica_groups, mode, grid)
                    verdicts[key] = f"has groups that {misfit}" if misfit else shape_misfit(instruction, mode, grid)
            if problem := verdicts[key]:
                yield instruction, problem, focus


def _lacks_dimension(all_to_all: Instruction) -> bool:
    return not all_to_all.dimensions and not all_to_all.shape.is_tuple
