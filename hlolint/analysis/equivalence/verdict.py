"""What a check may use, and what it finds."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hlolint.analysis.sources import user_source
from hlolint.hlo import Instruction, Module
from hlolint.hlo.ops import MANUAL_BORDERS
from hlolint.interpret.cost import Meter

if TYPE_CHECKING:
    from hlolint.analysis.proof import Witness

DUMP_STAGES = "dump with --xla_dump_hlo_pass_re=spmd, as `hlolint run` does, so that its partitioning can be proved"
NO_ACCUSATION = "that is often a limit of the proof, and no sign of a fault"
Number = bool | int | float | complex
Progress = Callable[[str], None]
"""Told now and then what is being done."""


def shown_meter(budget: int, progress: Progress | None, task: str) -> Meter:
    if progress is None:
        return Meter(budget)
    return Meter(budget, lambda spent: progress(f"{task}, {spent / 1e9:.1f}G of work"))


def mention(instruction: Instruction) -> str:
    """By its name, the function that it calls, and its source line."""
    source, target = user_source(instruction), "" if instruction.target in MANUAL_BORDERS else instruction.target
    words = [f"`{instruction.name}`", target and f"(a call of `{target[:60]}`)"]
    return " ".join(filter(None, [*words, source and f"of {source.file.rpartition('/')[2]}:{source.line}"]))


class Limits(NamedTuple):
    work: int
    memory: int
    """Bytes."""
    seed: int = 0
    programs: int = 1
    """How many programs share the work."""

    @property
    def for_trials(self) -> int:
        """The rest is kept for confirming a difference and explaining it, which few programs need."""
        return self.work // max(self.programs, 3)


class Needs(NamedTuple):
    """The limits that a check asks for."""

    work: int = 0
    memory: int = 0
    is_enough: bool = True
    """False where the work shows only as it is done, as in a loop whose length depends on the data."""


VERIFY_LIMITS = Limits(work=100 * 10**9, memory=2 << 30)
"""The defaults of `hlolint verify`."""


class Input(NamedTuple):
    name: str
    parameter: int
    shape: str
    values: Any
    """A numpy array of the input's own type, with one row in front for each replica."""
    is_index: bool


class Culprit(NamedTuple):
    """The first instruction that is seen to go wrong."""

    original: Instruction
    compiled: Instruction
    siblings: tuple[Instruction, ...] = ()
    """All that the compiler made of `original`."""


class BrokenPass(NamedTuple):
    name: str | None
    """None where passes that were not dumped lie between the two stages."""
    last_right: str
    first_wrong: str


class Difference(NamedTuple):
    inputs: tuple[Input, ...]
    outputs: tuple[Any, ...]
    """All that the original program gives, like `Input.values`. None stands for a token."""
    output: int
    element: tuple[int, ...]
    device: int
    expected: Number
    actual: Number
    wrong_elements: int
    culprit: Culprit
    out_of_range: Instruction | None = None
    """Where the inputs put an index out of range, if the difference was only seen with that."""
    breach: tuple[str, Instruction] | None = None
    """The rule of XLA's that the program itself breaks, and where."""
    broken_pass: BrokenPass | None = None


class Verdict(NamedTuple):
    status: Literal["agrees", "differs", "not-checked"]
    reason: str = ""
    """Why it was not checked, or why an earlier stage than the last was."""
    remedy: str = ""
    detail: str = ""
    compiled: Module | None = None
    """The stage that was compared with the original."""
    trials: int = 0
    elements: int = 0
    unsettled: int = 0
    """Output elements that no trial could compare, since they were NaN or depended on a choice that XLA leaves open."""
    difference: Difference | None = None
    needs: Needs | None = None
    """What it would take, if the limits were too low."""
    proved_between: tuple[Module, Module] | None = None
    """The two stages, if they agree for all inputs."""
    samples: int = 0
    """How many single elements agreed, in a program that is too large to be run in full."""
    sampled_ops: tuple[Instruction, ...] = ()
    """If the samples were not of the outputs: of which instructions. All others are proved."""
    witness: "Witness | None" = None
    """A difference in such a program."""
    broken_pass: BrokenPass | None = None
    """Of the witness."""
    proof_stop: str = ""
    """Where and why the proof of the partitioner's work stopped."""
