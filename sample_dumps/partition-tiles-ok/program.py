"""Small steps whose tiles lack a part of the whole. XLA partitions them rightly. Dump with --xla_dump_hlo_pass_re=spmd."""
import os

os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=8"
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

jax.config.update("jax_traceback_in_locations_limit", 1)
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
mesh = Mesh(np.array(jax.devices()).reshape(2, 4), ("data", "model"))


def pin(x, *axes):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*axes)))


def rows(x):
    return pin(x, "data", "model")


def pooling(x):
    pooled = lambda x: rows(lax.reduce_window(rows(x), -jnp.inf, lax.max, (1, 2), (1, 2), "VALID"))
    return rows(jax.grad(lambda x: jnp.sin(pooled(x)).sum())(x))


def empty(x):
    return rows(jnp.cumsum(rows(x), 2))


def skip(x):
    y = jnp.sin(rows(x))
    return rows(y.reshape(2, 5, 2, 2).sum(3)), rows(jnp.cos(jnp.concatenate([rows(x), y], 2)))


def interleaved(x):
    even, odd = rows(jnp.concatenate([rows(x)[:1], jnp.sin(rows(x)[1:])])), jnp.cos(rows(x))
    return rows(lax.pad(even, 0.0, ((0, 1, 1), (0, 0, 0))) + lax.pad(odd, 0.0, ((1, 0, 1), (0, 0, 0))))


def spaced(x):
    return rows(lax.pad(rows(x), 7.0, ((0, 0, 1), (0, 0, 0))))


def column(x, i):
    return rows(rows(x).at[:, i.astype(jnp.int32)].set(5))


STEPS = {
    pooling: [(2, 16)],
    empty: [(2, 5, 3)],
    skip: [(2, 5, 4)],
    interleaved: [(2, 4)],
    spaced: [(6, 7)],
    column: [(4, 7), ()],
}
for step, shapes in STEPS.items():
    whole = NamedSharding(mesh, P())
    arguments = (jax.ShapeDtypeStruct(shape, jnp.float32, sharding=whole) for shape in shapes)
    jax.jit(step, out_shardings=whole).lower(*arguments).compile()
