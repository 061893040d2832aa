"""Tests single elements where there is no proof. numpy is imported only once that begins."""

from collections.abc import Sequence

from hlolint.analysis.proof.domain.splits import TileSplit
from hlolint.analysis.proof.evidence import Allowance, Sampling, Witness
from hlolint.analysis.proof.relating import Relation
from hlolint.graph import DeviceGrid
from hlolint.hlo import Module


def sample_outputs(
    stages: tuple[Module, Module],
    grid: DeviceGrid,
    splits: tuple[Sequence[TileSplit], Sequence[TileSplit]],
    outputs: Sequence[int],
    allowance: Allowance,
) -> Sampling:
    """From the inputs to these outputs. `splits` are those of all inputs and outputs. Raises `CannotRun`."""
    from hlolint.analysis.proof.witness.end_to_end import EndToEnd

    return EndToEnd(*stages, grid, *splits).sample(outputs, allowance)


def is_right_from_the_inputs(failed: Relation, witness: Witness, allowance: Allowance) -> bool:
    """Whether the element of an output that a wrong op should spoil is right. Raises `CannotRun`."""
    from hlolint.analysis.proof.witness.end_to_end import EndToEnd

    original, compiled, inputs, outputs = failed.pairing
    stages = EndToEnd(original.flow.module, compiled.module, failed.terms.grid, inputs, outputs)
    return stages.contradicts(witness, allowance)


def sample_ops(failed: Relation, allowance: Allowance) -> Sampling:
    """At the ops where a proof fails. The two stages must be those around the partitioner."""
    from hlolint.analysis.proof.witness.mistranslations import sample_repairs

    failed.terms.meter = allowance.meter
    return sample_repairs(failed, allowance)
