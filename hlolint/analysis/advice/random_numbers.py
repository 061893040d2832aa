"""Random numbers that no sharding can split, since JAX draws them without `jax_threefry_partitionable`."""

from hlolint.dump import Program
from hlolint.graph import fact
from hlolint.hlo import Instruction, Module
from hlolint.patterns import deferred

_SAMPLER = deferred(r"threefry|random_bits|jit\(_(?:uniform|normal|truncated_normal|bernoulli|randint|gumbel)")
_FLAG = '`jax.config.update("jax_threefry_partitionable", True)`'


def random_numbers_fix(program: Program, op: Instruction) -> str | None:
    """None unless the op is part of such a draw."""
    module = program.first
    if _SAMPLER.search(op.op_name) and _joins_halves(module) and not module.find("rng-bit-generator"):
        return f"call {_FLAG}, the default from jax 0.5, so that random numbers can be split. It changes their values"
    return None


@fact
def _joins_halves(module: Module) -> bool:
    """Without the flag, threefry makes a flat array of bits in two halves. With it, only a key is joined like that."""
    joined = (join.shape for join in module.find("concatenate"))
    return any(shape.element_type == "u32" and shape.rank == 1 and shape.size > 2 for shape in joined)
