"""Families of opcodes and of custom-call targets. An opcode in none of them is carried along as it is."""


def _family(names: str) -> frozenset[str]:
    return frozenset(names.split())


COLLECTIVES = _family(
    """all-reduce all-gather reduce-scatter all-to-all ragged-all-to-all collective-broadcast collective-reduce
    collective-permute"""
)
COLLECTIVE_STARTS = _family("all-reduce-start all-gather-start collective-permute-start")
"""Starts that are opcodes of their own. Every other async op is an `async-start` around a computation."""
COLLECTIVES_AND_STARTS = COLLECTIVES | COLLECTIVE_STARTS
COLLECTIVE_DONES = _family("all-reduce-done all-gather-done collective-permute-done")
TRANSFERS = _family("send send-done recv recv-done")

ELEMENTWISE = _family(
    """abs acos acosh add and asin asinh atan2 atanh cbrt ceil clamp compare complex convert copy cosh cosine
    count-leading-zeros divide erf exponential exponential-minus-one floor imag is-finite log log-plus-one logistic
    maximum minimum mulhi multiply negate not or popcnt power real reduce-precision remainder round-nearest-afz
    round-nearest-even rsqrt select shift-left shift-right-arithmetic shift-right-logical sign sine sinh sqrt
    stochastic-convert subtract tan tanh xor"""
)
WITHOUT_CALLEES = ELEMENTWISE | _family(
    """all-gather all-to-all bitcast bitcast-convert broadcast collective-permute concatenate constant convolution dot
    dynamic-slice dynamic-update-slice gather get-tuple-element iota opt-barrier pad parameter partition-id replica-id
    reshape reverse slice transpose tuple"""
)
CONTROL_FLOW = _family("call fusion while conditional async-start")
"""Ops whose callees run as part of the program. Other callees, such as a reducer, work on single elements."""

CUTS = ("SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape")
"""Custom calls that enter a manual region."""
JOINS = ("SPMDShardToFullShape", "xla.sdy.LocalToGlobalShape")
"""Custom calls that leave one."""
