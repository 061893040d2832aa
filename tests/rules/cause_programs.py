"""Programs at real size, each with one cause for several rules to see. Compiles them into the given folder."""

import os
import sys

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = (
    f"--xla_force_host_platform_device_count=8 --xla_dump_to={sys.argv[1]} --xla_dump_hlo_as_text "
    "--xla_dump_hlo_pass_re=spmd-partitioning --xla_backend_optimization_level=0"
)

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

mesh = Mesh(np.array(jax.devices()), ("d",))


def array(shape, *spec, dtype=jnp.bfloat16):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*spec)))


def constrain(x, *spec):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*spec)))


def compile_step(function, *arguments):
    jax.jit(function).lower(*arguments).compile()


def train(loss, weights, *batch):
    def step(weights, *batch):
        return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights, *batch))

    step.__name__ = loss.__name__
    shardings = jax.tree.map(lambda w: w.sharding, weights)
    jax.jit(step, donate_argnums=0, out_shardings=shardings).lower(weights, *batch).compile()


def forgotten_table(w, ids):
    return jnp.tanh(constrain(w["items"][ids] * w["users"][ids], "d") @ w["top"]).sum()


def recurrence(w, h):
    return lax.scan(lambda h, _: (jnp.tanh(h @ w), None), h, length=128)[0].sum()


def decode(w, x):
    def layer(x, w):
        w = jax.tree.map(lambda a: lax.with_sharding_constraint(a, NamedSharding(mesh, P())), w)  # gathers
        return constrain(jnp.tanh(x @ w["gate"]) * (x @ w["up"]), "d"), None

    return lax.scan(layer, x, w)[0]


def unrolled(layers, x):
    for number, layer in enumerate(layers):
        with jax.named_scope(f"block_{number}"):
            x = constrain(jnp.tanh(x @ layer["up"]), "d")
    return x


def experts(w, x):
    def layer(x, w):
        h = constrain(jnp.einsum("etd,edf->etf", x, w["up"]), None, "d")  # first product
        return constrain(jnp.einsum("etf,efd->etd", jnp.tanh(h), w["down"]), None, "d"), None  # second product

    return lax.scan(layer, x, w)[0]


def shuffled(w, x, key):
    batch = x[jax.random.permutation(jax.random.key(key), len(x))[: len(x) // 2]]  # lookup
    return jnp.tanh(jnp.tanh(batch @ w) @ w).sum()


def orthogonalize(m):
    x = constrain(2 * m)
    return constrain(constrain(x @ x.mT) @ x)


def shifting(name, shift):
    def run(w, rows, new):
        def tick(rows, _):
            return constrain(jnp.einsum("std,sdf->stf", constrain(shift(new, rows), "d"), w), "d"), None

        return lax.scan(tick, rows, length=128)[0]

    run.__name__ = name
    compile_step(run, array((8, 1024, 1024), "d"), array((8, 8192, 1024), "d"), array((1, 8192, 1024)))


def roll_then_cut(new, rows):
    rolled = jnp.roll(rows, 1, 0)
    return jnp.concatenate([new, rolled[:-1]])


def state_space(w, x):
    def combine(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    inputs = x @ w
    return lax.associative_scan(combine, (jax.nn.sigmoid(inputs), inputs), axis=1)[1].std()


def speech(kernels, frames):
    """Its 1,499 frames are padded by a third of a percent. The strides need a halo in any case."""
    for kernel, stride in zip(kernels, (1, 2), strict=True):
        frames = lax.conv_general_dilated(frames, kernel, (stride,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
        frames = constrain(jnp.tanh(frames), None, "d")
    return jnp.tanh(frames[:, ::2]).sum()


table = (8_000_000, 128)
train(
    forgotten_table,
    {"items": array(table, "d"), "users": array(table), "top": array((128, 128))},
    array((8192,), "d", dtype=jnp.int32),
)
train(recurrence, array((4096, 4096)), array((1024, 4096), "d"))
compile_step(decode, dict.fromkeys(("gate", "up"), array((32, 8192, 8192), None, "d")), array((64, 8192), "d"))
compile_step(unrolled, [{"up": array((4096, 4096), "d")}] * 4, array((65536, 4096), "d"))
stacks = {"up": array((6, 32, 2048, 4096), None, "d"), "down": array((6, 32, 4096, 2048), None, "d")}
compile_step(experts, stacks, array((32, 1024, 2048), None, "d"))
compile_step(shuffled, array((4096, 4096)), array((65536, 4096), "d"), array((), dtype=jnp.int32))
compile_step(orthogonalize, array((16, 2048, 4096), None, "d"))
train(state_space, array((512, 1024)), array((32, 1024, 512), None, "d"))
train(speech, [array((3, 80, 1280)), array((3, 1280, 1280))], array((16, 2998, 80)))
shifting("cut_and_join", lambda new, rows: jnp.concatenate([new, rows[:-1]]))
shifting("join_and_cut", lambda new, rows: jnp.concatenate([rows, new])[1:])
shifting("rolled", lambda new, rows: jnp.where(jnp.arange(8)[:, None, None] == 0, new, jnp.roll(rows, 1, 0)))
shifting("roll_then_cut", roll_then_cut)
