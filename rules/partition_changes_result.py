from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hlolint.analysis.advice import Advice
from hlolint.analysis.attribution import attribution_of
from hlolint.api import Example, Finding, Instruction, Place, Program, Rule, device_grid, place
from hlolint.graph import signature_of

if TYPE_CHECKING:
    from hlolint.analysis.equivalence import BrokenPass, Difference, Input, Number, Verdict
    from hlolint.analysis.proof import Witness

Breach = tuple[str, Instruction] | None

_SUM = """
HloModule total, num_partitions=2
add {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}}
ENTRY main {{
  x = f32[{size}] parameter(0), sharding={{devices=[2]<=[2]}}
  start = f32[] constant({start})
  total = f32[] reduce(x, start), dimensions={{0}}, to_apply=add{rest}
}}"""
_ALL_REDUCE = (
    "\n  all = f32[] all-reduce(total), channel_id=1, replica_groups={{0,1}}, use_global_device_ids=true, to_apply=add"
)


def _sum(size: int, start: int = 0, *, joined: bool = True) -> Example:
    return Example(
        _SUM.format(size=size, start=start, rest=", sharding={replicated}"),
        _SUM.format(size=-(-size // 2), start=start, rest=_ALL_REDUCE if joined else ""),
    )


_BREACHES = {
    "start-value": (
        "its start value is not neutral",
        "XLA may apply a reduction's start value any number of times, and applies it once on each shard",
        "start from the neutral value, such as 0 for a sum, and combine the result with your own start value afterwards",
    ),
    "reducer": (
        "its function is not associative",
        "XLA may group the elements of a reduction in any way",
        "write the reduction as a `lax.scan`, or apply the function to the elements before summing them",
    ),
    "unequal-copies": (
        "this assumes that the devices hold equal values",
        "a manual region claims that an output is replicated, but its devices hold different values",
        "reduce it with `lax.psum` or `lax.pmean` over the axes that `out_specs` leaves out, or name those axes in `out_specs`",
    ),
}
"""(label, the rule, help) for each rule of XLA's that a program can break."""
_DUMP_PASSES = "to find the pass that broke it, dump with --xla_dump_hlo_pass_re="
_LEAST_WORK_A_PROGRAM = 10_000_000
_SHOWN = 8
_IN_DATA = 64


def _number(value: "Number") -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int) else f"{value:.7g}"


def _json(value: "Number") -> Any:
    """JSON has no complex numbers, NaN or infinity."""
    return value if not isinstance(value, complex) and value - value == 0 else _number(value)


def _values(given: "Input", most: int) -> list["Number"]:
    return [value.item() for value in given.values.flat[:most]]


def _input_line(given: "Input") -> str:
    values = list(map(_number, _values(given, _SHOWN)))
    head = f"{given.name[:30]}: {given.shape} = "
    while len(values) > 1 and len(head) + len(", ".join(values)) > 60:
        values.pop()
    listed = ", ".join(values if len(values) == given.values.size else [*values, "..."])
    return head + (listed if given.values.shape == (1,) else f"[{listed}]")


def _inputs_note(difference: "Difference") -> str:
    if not difference.inputs:
        return "the program has no inputs, so this happens on every run"
    inputs = sorted(difference.inputs, key=lambda given: len(difference.inputs) > _SHOWN and not given.is_index)
    lines = list(map(_input_line, inputs[:_SHOWN]))
    if len(inputs) > _SHOWN:
        lines.append(f"and {len(inputs) - _SHOWN} more")
    return "\n".join(["on these inputs:", *lines])


def _witness_message(program: Program, witness: "Witness") -> str:
    grid = device_grid(program.first)
    device = f" on device {witness.device}" if grid.devices > 1 else ""
    reference = "before partitioning" if grid.partitions > 1 else "before compiling"
    array = _output_name(program, witness.output) if witness.rests_on == "inputs" else _op_name(witness.original)
    element = f"element {list(witness.element)} of {array}" if witness.element else array
    if witness.rests_on == "one-term":
        counted, expected = (_times(int(count.real)) for count in (witness.actual, witness.expected))
        if witness.reducer == "while":
            return f"this loop runs {counted}{device}, but {expected} {reference}"
        if witness.reducer == "look-up":
            return f"for some index, {element} takes the indexed value {counted}{device}, but {expected} {reference}"
        total = "sum" if witness.reducer == "add" else f"`{witness.reducer}`"
        return f"a term of the {total} in {element} is counted {counted}{device}, but {expected} {reference}"
    message = f"{element} is {_number(witness.actual)}{device}, but {_number(witness.expected)} {reference}"
    message += ", for some operands" if witness.rests_on == "operands" else ""
    return message + (", when an index is out of range" if witness.out_of_range else "")


def _op_name(op: Instruction) -> str:
    if op.has("shard-to-full") or op.has("full-to-shard"):
        return f"an {'output' if op.has('shard-to-full') else 'input'} of this `shard_map`"
    return f"this `{op.target or op.opcode}`"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _output_name(program: Program, output: int) -> str:
    return "the result" if len(program.first.entry.root.shape.leaves) == 1 else f"output {output}"


def _witness_notes(program: Program, witness: "Witness") -> Iterator[str]:
    if witness.reducer == "while":
        yield f"it adds up a value that flows into {_output_name(program, witness.output)}"
        return
    if witness.rests_on != "inputs":
        yield (
            f"the element flows into {_output_name(program, witness.output)}, which is proved once it is put right. "
            "This op alone was tested, on trial operands: real inputs may not produce them"
        )
        if witness.is_hidden:
            yield "computed from the inputs, the output was right on all that were tried, so the fault may never show"
        return
    arguments = list(signature_of(program.first).arguments.values())
    indices = [f"{arguments[n].name_or(f'argument {n}')[:30]} = {value}" for n, value in witness.indices[:_SHOWN]]
    chosen = f", with {', '.join(indices)}" if indices else ""
    yield f"this one element was computed from the inputs, which are hashes of their positions (seed {witness.seed}){chosen}"


def _related(original: Instruction, stray: Instruction | None, breach: Breach) -> Iterator[Place]:
    labels: dict[Instruction, str] = {original: "it was compiled from this op"}
    if stray:
        labels[stray] = "this drops the update" if stray.opcode == "scatter" else "this clamps the index"
    if breach:
        labels[breach[1]] = _BREACHES[breach[0]][0]
    return (place(instruction, label) for instruction, label in labels.items())


def _breach_notes(breach: Breach) -> Iterator[str]:
    if breach:
        yield f"the fault is the program's and not the compiler's: {_BREACHES[breach[0]][1]}"


def _pass_notes(broken: "BrokenPass | None", breach: Breach) -> Iterator[str]:
    if broken and broken.name:
        yield f"the pass `{broken.name}` broke it"
    elif broken:
        yield f"it is right in {broken.last_right} and wrong in {broken.first_wrong}; {_DUMP_PASSES}'.*'"
    elif not breach:
        yield f"{_DUMP_PASSES}spmd"


def _advice(program: Program, stray: Instruction | None) -> str:
    if stray:
        return "keep the index in range, with `jnp.clip` if necessary"
    return f"try another version of XLA, or keep this op's operands and result unsplit with {Advice(program).reshard(replicated=True)}"


def _element_data(found: "Difference | Witness") -> dict[str, Any]:
    return {
        "output": found.output,
        "element": list(found.element),
        "device": found.device,
        "expected": _json(found.expected),
        "actual": _json(found.actual),
        "index_out_of_range": found.out_of_range is not None,
        "at_fault": "program" if found.breach else "compiler",
    }


class PartitionChangesResult(Rule):
    """The partitioned program computes other values than the original.

    A dump holds the program both before and after XLA split it over devices. hlolint evaluates a small program in both
    forms on the same inputs, and compares every device's copy of every output. For a program of any size it proves,
    from the stages around the partitioner, that each device computes its part of the original's outputs. Where that
    proof fails, it computes single elements of both stages, and reports only one that differs.

    Rounding, the order of sums, ties in a sort and padding that nothing reads are no difference. What remains is a bug
    in the compiler, known or not, unless the program breaks a rule of XLA's, and then the finding says which. It is a
    warning if it needs an index that is out of range, or if one op is wrong but no input is seen to show that.

    The proof needs a dump made with `--xla_dump_hlo_pass_re=spmd`, which `hlolint run` sets. All of this has a small
    budget of work here. `hlolint verify` takes a larger one, and says which programs are proved.
    """

    name = "partition-changes-result"
    effect = "wrong-result"
    is_general = True
    is_heavy = True
    defaults = {"budget": 1_000_000_000, "memory": 512 << 20}  # noqa: RUF012
    failing = (_sum(8, joined=False), _sum(5), _sum(8, start=1))
    passing = (_sum(8),)

    def check(self, program: Program) -> Iterator[Finding]:
        if device_grid(program.first).partitions == 1 or not self.partitioned_module(program):
            return
        budget, memory = int(self.options["budget"]), int(self.options["memory"])
        covered = max(budget // _LEAST_WORK_A_PROGRAM, 1)
        if program.run_size.larger >= covered:
            self.skip(
                f"the budget covers only the {covered:,} largest programs of a run; `hlolint verify` has a budget for each program"
            )
            return
        from hlolint.analysis.equivalence import (
            NO_ACCUSATION,
            Limits,
            check_program,
            has_partitioner_stages,
            way_to_verify,
        )

        verdict = check_program(program, Limits(budget, memory, programs=min(program.run_size.compilations, covered)))
        if verdict.status == "differs":
            yield self.report(program, verdict)
        elif verdict.needs and not has_partitioner_stages(program):
            self.skip(f"{verdict.reason}; {way_to_verify(program, may_prove=True)}")
        elif verdict.needs and not verdict.compiled:
            self.skip(f"{verdict.reason}; try `hlolint verify`")
        elif verdict.status == "not-checked" and verdict.proof_stop and not verdict.remedy:
            self.skip(f"{verdict.reason}; {NO_ACCUSATION}; `hlolint verify` tests further")
        elif verdict.status == "not-checked":
            self.skip("; ".join(filter(None, (verdict.reason, verdict.remedy))))
        elif verdict.reason:
            self.skip(f"only the partitioner's output was checked, since in the final module {verdict.reason}")

    def report(self, program: Program, verdict: "Verdict") -> Finding:
        """Of a verdict that the program differs."""
        if verdict.witness:
            return self._report_witness(program, verdict.witness, verdict.broken_pass)
        assert verdict.difference
        return self._report_run(program, verdict.difference)

    def _report_witness(self, program: Program, witness: "Witness", broken: "BrokenPass | None") -> Finding:
        origin, stray, breach = attribution_of(witness.original), witness.out_of_range, witness.breach
        label = "the wrong element comes from this op" if witness.rests_on == "inputs" else "this has the wrong result"
        return self.finding(
            "warning" if stray or witness.is_hidden else "error",
            _witness_message(program, witness),
            place(witness.compiled, label, source=origin if origin.source else None),
            related=_related(witness.original, stray, breach),
            notes=[*_breach_notes(breach), *_witness_notes(program, witness), *_pass_notes(broken, breach)],
            help=_BREACHES[breach[0]][2] if breach else _advice(program, stray),
            cause=(origin.source or witness.original.opcode, breach and breach[0]),
            involves=(witness.original,),
            data={
                "inputs": [],
                **_element_data(witness),
                "wrong_elements": None,
                "pass": broken and broken.name,
                "rests_on": witness.rests_on,
                "seed": witness.seed,
            },
        )

    def _report_run(self, program: Program, difference: "Difference") -> Finding:
        culprit, stray = difference.culprit, difference.out_of_range
        grid = device_grid(program.first)
        output = "the result" if len(difference.outputs) == 1 else f"output {difference.output}"
        element = f"element {list(difference.element)} of {output}" if difference.element else output
        device = f" on device {difference.device}" if grid.devices > 1 else ""
        reference = "before partitioning" if grid.partitions > 1 else "before compiling"
        if difference.breach and difference.breach[0] == "unequal-copies":
            reference = "in the first copy"
        message = f"{element} is {_number(difference.actual)}{device}, but {_number(difference.expected)} {reference}"
        if stray:
            message += ", when an index is out of range"
        label = "this is where the fault shows" if difference.breach else "this is the first op with a wrong result"
        origin = attribution_of(culprit.original)
        return self.finding(
            "warning" if stray else "error",
            message,
            place(culprit.compiled, label, source=origin if origin.source else None),
            related=_related(culprit.original, stray, difference.breach),
            notes=self._notes(difference),
            help=self._help(program, difference),
            cause=(origin.source or culprit.original.opcode, difference.breach and difference.breach[0]),
            involves=(culprit.original, *culprit.siblings),
            data=self._data(difference),
        )

    def _notes(self, difference: "Difference") -> Iterator[str]:
        yield from _breach_notes(difference.breach)
        yield _inputs_note(difference)
        size = difference.outputs[difference.output][0].size
        if size > 1:
            verb = "is" if difference.wrong_elements == 1 else "are"
            yield f"{difference.wrong_elements:,} of its {size:,} elements {verb} wrong"
        yield from _pass_notes(difference.broken_pass, difference.breach)

    def _help(self, program: Program, difference: "Difference") -> str:
        if difference.breach:
            return _BREACHES[difference.breach[0]][2]
        advice = _advice(program, difference.out_of_range)
        return f"{advice}. For a bug report, `hlolint verify --save FOLDER` writes these inputs and a script that replays them in XLA"

    def _data(self, difference: "Difference") -> dict[str, Any]:
        return {
            "inputs": [
                {
                    "name": given.name,
                    "shape": given.shape,
                    "values": list(map(_json, _values(given, _IN_DATA))) if given.values.size <= _IN_DATA else None,
                }
                for given in difference.inputs
            ],
            **_element_data(difference),
            "wrong_elements": difference.wrong_elements,
            "rests_on": "inputs",
            "pass": difference.broken_pass and difference.broken_pass.name,
        }
