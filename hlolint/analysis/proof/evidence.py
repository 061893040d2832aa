"""What testing at single elements may use, and what it finds."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from hlolint.hlo import Instruction, Module
from hlolint.interpret.cost import Meter

Number = bool | int | float | complex


class Space:
    """Bytes. Evaluations that run inside one another share it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0


class Allowance(NamedTuple):
    meter: Meter
    space: Space
    seed: int


class Witness(NamedTuple):
    """One element that is wrong on one device."""

    rests_on: Literal["inputs", "operands", "one-term"]
    """`inputs`: it was computed from the program's inputs. `operands`: it is an op's result on trial operands, which
    real inputs may never produce. `one-term`: the same, and the values say how often one term of a sum is counted."""
    original: Instruction
    compiled: Instruction
    output: int
    """That holds the element, or that the element flows into."""
    element: tuple[int, ...]
    device: int
    expected: Number
    actual: Number
    seed: int
    out_of_range: Instruction | None = None
    """The op that met an index out of range, if the difference was only seen with one."""
    breach: tuple[str, Instruction] | None = None
    """The rule of XLA's that the program itself breaks, and where."""
    indices: tuple[tuple[int, int], ...] = ()
    """(input, value) of each input that is a single index."""
    is_wrong_in: Callable[[Module], bool | None] | None = None
    """Computes the element in another stage. None if that cannot be done."""
    reducer: str = "add"
    """Of the "sum" of `one-term`. `look-up` is a gather, which the proof takes for a sum with one term not zero.
    With `while`, the values are the trips of a loop that adds a term in each."""
    shows_at: tuple[int, tuple[int, ...]] | None = None
    """For `operands`: a device, and the element of its tile of the output that the wrong one flows into."""
    is_hidden: bool = False
    """Whether that element was computed from the inputs too, and was right on all that were tried."""


class Sampling(NamedTuple):
    witness: Witness | None = None
    compared: int = 0
    """How many elements agreed."""
    is_complete: bool = False
    """Whether enough of them did, in all that was in doubt but the `unsampled`."""
    assumed: tuple[Instruction, ...] = ()
    """The proof goes through for all other instructions than these."""
    unsampled: tuple[int, ...] = ()
    """The outputs that could not be computed, though they may be in another stage."""
