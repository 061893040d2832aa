"""Proves that each device's outputs are its tiles of the original's, or says where that fails."""

from collections.abc import Sequence

from hlolint.analysis.proof.domain.matching import terms_in
from hlolint.analysis.proof.domain.patchwork import NOTHING_KNOWN, Patchwork
from hlolint.analysis.proof.domain.splits import TileSplit
from hlolint.analysis.proof.domain.terms import STEP, Terms
from hlolint.analysis.proof.flow import ArrayFlow, sources
from hlolint.analysis.proof.reading import read_original
from hlolint.analysis.proof.relating import Gap, Pairing, Relation
from hlolint.graph import DeviceGrid, walk
from hlolint.hlo import Instruction, Module
from hlolint.interpret.cost import Meter
from hlolint.interpret.errors import OverBudget


def prove(
    original: Module,
    compiled: Module,
    grid: DeviceGrid,
    inputs: Sequence[TileSplit],
    outputs: Sequence[TileSplit],
    meter: Meter,
) -> Relation:
    """Raises `CannotRun` if a stage cannot be read, or if the meter runs out."""
    terms = Terms(grid, meter)
    terms.charge((original.instruction_count + compiled.instruction_count) // 4)
    flows = ArrayFlow(original), ArrayFlow(compiled)
    if sum(1 for flow in flows for _ in flow.all_nodes()) * STEP > meter.budget - meter.spent:
        raise OverBudget("it has more instructions than the budget covers")
    summands = [len(split.summed[0]) if split.summed else 1 for split in inputs]
    return Relation(Pairing(read_original(flows[0], terms, summands), flows[1], inputs, outputs))


def first_gap(relation: Relation) -> Gap:
    """The first instruction that a failed proof could not relate."""
    obstacles = relation.pairing.original.obstacles
    for node, error in obstacles.items():
        if error.remedy:
            return Gap(node, error.reason, error.remedy)
    for node, error in obstacles.items():
        if node.instruction.has("shard-to-full"):  # the other stage has no such op, and shows only what follows
            return Gap(node, error.reason)
    if relation.gaps:
        return relation.gaps[0]
    node = next(node for node, value in relation.values.items() if value is None or isinstance(value, Patchwork))
    return Gap(node, NOTHING_KNOWN)


def first_missed(relation: Relation, output: int) -> Instruction | None:
    """The first op behind an output of the original that the proof found no trace of in the other stage."""
    original = relation.pairing.original
    held = relation.held_terms()
    behind = sorted(walk([original.flow.outputs[output]], sources), key=lambda node: node.number)
    missed = (node for node in behind if node.operands and not terms_in(original.values[node]).keys() <= held)
    return next((node.instruction for node in missed if node.instruction.op_name), None)
