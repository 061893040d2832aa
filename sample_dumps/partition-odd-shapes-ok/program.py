"""Small steps with uneven shards, which XLA partitions rightly. Dump with --xla_dump_hlo_pass_re=spmd-partitioning."""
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
ORDER = ("NWC", "WIO", "NWC")


def pin(x, *axes):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*axes)))


def rows(x):
    return pin(x, "data", "model")


def gradients(image, kernel):
    convolve = lambda x, k: rows(lax.conv_general_dilated(rows(x), k, (2,), "SAME", dimension_numbers=ORDER))
    return jax.grad(lambda x, k: jnp.sin(convolve(x, k)).sum(), (0, 1))(image, kernel)


def depthwise(image, kernel, bias):
    def convolve(x, k):
        return rows(lax.conv_general_dilated(rows(x), k, (1,), "SAME", dimension_numbers=ORDER, feature_group_count=2))

    return jax.grad(lambda x, k, b: jnp.sin(convolve(x, k) + b).sum(), (0, 1, 2))(image, kernel, bias)


def stencil(u):
    wide = jnp.pad(rows(u), 1)
    return rows(3 * wide[:-2, 1:-1] + 3 * wide[2:, 1:-1] + 3 * wide[1:-1, :-2] + 3 * wide[1:-1, 2:]) / 7


def counters(x):
    count = lax.broadcasted_iota(jnp.uint32, x.shape, 0) * x.shape[1] + lax.broadcasted_iota(jnp.uint32, x.shape, 1)
    return rows(x) * rows(count >> 2)


def banned(done, scores):
    return rows(jnp.where(done[:, None] > 0, jnp.where(jnp.arange(scores.shape[1]) == 0, 0.0, -9.0), rows(scores)))


def first(x):
    wide = rows(jnp.pad(x, ((0, 0), (0, 6), (0, 0))))
    return jnp.cos(wide), jnp.sin(pin(wide[:, :1], "data"))


def flags(x, w):
    def last_stage(x, w):
        return lax.psum(jnp.where(lax.axis_index("model") == 3, jnp.sin(x * w), 0), "model")

    staged = jax.shard_map(last_stage, mesh=mesh, in_specs=(P(), P("model")), out_specs=P(), axis_names={"model"})
    return jax.grad(lambda w: jnp.sin(staged(pin(x, "data"), w)).sum())(w)


STEPS = {
    gradients: [(2, 27, 2), (3, 2, 2)],
    depthwise: [(2, 23, 2), (3, 1, 2), (2,)],
    stencil: [(7, 15)],
    counters: [(4, 7)],
    banned: [(2,), (2, 7)],
    first: [(2, 1, 3)],
    flags: [(2, 3), (4, 3)],
}
for step, shapes in STEPS.items():
    whole = NamedSharding(mesh, P())
    arguments = (jax.ShapeDtypeStruct(shape, jnp.float32, sharding=whole) for shape in shapes)
    jax.jit(step, out_shardings=whole).lower(*arguments).compile()
