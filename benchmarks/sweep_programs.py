"""Generates sharded JAX programs, dumps them, and runs each both sharded and on one device. `sweep.py` calls this.

It needs only jax and numpy, so that it runs under any release of jax from 0.4.28 on. A program is a function of its
seed, and is kept as source text, so that a wrong one can be pasted into a bug report.
"""

import json
import os
import random
import sys
from pathlib import Path

MESHES = ((2,), (4,), (8,), (3,), (2, 2), (2, 4), (4, 2), (2, 3), (2, 2, 2))
SIZES = (2, 3, 4, 5, 6, 7, 8, 8, 9, 12, 16, 16, 24)
TYPES = ("float32", "float32", "int32", "bfloat16")


def along(shape, axis, value, default):
    return tuple(value if position == axis else default for position in range(len(shape)))


def resized(shape, axis, size):
    return tuple(size if position == axis else old for position, old in enumerate(shape))


def movements(rng, shape, axis, dtype):
    n = shape[axis]
    start = rng.randrange(n)
    piece = rng.randint(1, n)
    padding = along(shape, axis, (rng.randint(-(n > 2), 3), rng.randint(0, 3), rng.randint(0, 2)), (0, 0, 0))
    return [
        f"lax.slice_in_dim(x, {start}, {rng.randint(start + 1, n)}, {rng.randint(1, 3)}, {axis})",
        f"jnp.concatenate([x, lax.slice_in_dim(x, 0, {piece}, 1, {axis}) * 2], {axis})",
        f"jnp.concatenate([jnp.ones({resized(shape, axis, piece)}, x.dtype), x], {axis})",
        f"lax.pad(x, jnp.asarray(7, x.dtype), {padding})",
        f"jnp.pad(x, {along(shape, axis, (rng.randint(0, 2), rng.randint(1, 2)), (0, 0))}, "
        f"'{rng.choice(['wrap', 'edge', 'reflect'])}')",
        f"jnp.flip(x, {axis})",
        f"jnp.roll(x, {rng.randint(-n, n)}, {axis})",
        f"jnp.roll(x, i, {axis})",
        f"jnp.transpose(x, {tuple(rng.sample(range(len(shape)), len(shape)))})",
        f"x.reshape({rng.choice([(-1,), (-1, n), (n, -1)])})",
        f"jnp.repeat(x, 2, {axis})",
        f"jnp.tile(x, {along(shape, axis, 2, 1)})",
        f"lax.dynamic_slice_in_dim(x, i, {piece}, {axis})",
        "lax.dynamic_update_slice_in_dim("
        f"x, lax.slice_in_dim(x, 0, {rng.choice([1, piece])}, 1, {axis}) * 3, i, {axis})",
        f"jnp.take(x, ids, {axis}, mode='clip')",
        f"x.at[{':, ' * axis}ids].{rng.choice(['add', 'max', 'min'])}(jnp.take(x, ids, {axis}, mode='clip') * 2)",
        f"x.at[{':, ' * axis}i].set(5)",
        f"x + lax.broadcasted_iota(x.dtype, x.shape, {axis})",
        f"jnp.sort(x, {axis})",
        f"lax.top_k(x, {rng.randint(1, shape[-1])})[0]",
    ]


def lookups(rng, shape, axis, dtype):
    n, before = shape[axis], ":, " * axis
    start, step = rng.randrange(n), rng.randint(2, 3)
    per_row = f"jnp.resize(ids, {resized(shape, axis, 1)})"
    found = [
        f"jnp.take(x, jnp.arange({start}, {rng.randint(start + 1, n)}), {axis})",
        f"x[{before}jnp.arange({(n + 1) // 2})[:, None] * 2 + jnp.arange({min(n, 2)})].sum({axis + 1})",
        f"jnp.take_along_axis(x, {per_row}, {axis}, mode='clip')",
        f"x.at[{before}jnp.arange({start}, {n})].{rng.choice(['add', 'set', 'max'])}(5)",
        f"x.at[{before}{start % step}::{step}].multiply(2)",
    ]
    if dtype != "int32":
        kernel = f"jnp.arange(1, {rng.randint(2, 5)}, dtype=x.dtype).reshape(-1, 1, 1)"
        padding = rng.choice(["SAME", "VALID"])
        found += [
            f"jax.grad(lambda y: (y[{before}{start % step}::{step}] ** 2).sum())(x)",
            f"lax.conv_transpose(x.reshape(-1, {shape[-1]}, 1), {kernel}, ({step},), '{padding}')",
        ]
    if len(shape) > 1:
        rows = f"jnp.arange({shape[0]}), jnp.resize(ids, {shape[0]})"
        found += [
            f"x[{rows}] + x[:, 0]",
            f"x.at[{rows}].{rng.choice(['add', 'set'])}(x[:, 0] * 2)",
            "x[ids, ids[::-1]]",
            "x.at[ids, ids[::-1]].add(3)",
            f"x.at[1:, {rng.randrange(shape[1])}].set(5)",
        ]
    return found


def scans(rng, shape, axis, dtype):
    reverse = rng.random() < 0.3
    return [
        f"lax.cumsum(x, {axis}, {reverse})",
        f"lax.cum{rng.choice(['max', 'min'])}(x, {axis}, {reverse})",
        f"lax.associative_scan(jnp.{rng.choice(['add', 'maximum'])}, x, {reverse}, {axis})",
        f"lax.scan(lambda c, r: (c + r, c - r), jnp.zeros(x.shape[1:], x.dtype), x, reverse={reverse})[1]",
        f"lax.fori_loop(0, 3, lambda k, y: jnp.roll(y, 1, {axis}) + x, x)",
        f"jnp.diff(x, axis={axis})",
    ]


def reductions(rng, shape, axis, dtype):
    n = shape[axis]
    window = along(shape, axis, rng.randint(1, min(n, 4)), 1)
    pooling = f"{window}, {along(shape, axis, rng.randint(1, 3), 1)}, '{rng.choice(['SAME', 'VALID'])}'"
    kernel = f"jnp.arange(1, {rng.randint(1, min(shape[-1], 4)) + 1}, dtype=x.dtype).reshape(1, 1, -1)"
    exact = [
        f"jnp.{rng.choice(['sum', 'max', 'min'])}(x, {axis}, keepdims=True)",
        f"x - jnp.max(x, {axis}, keepdims=True)",
        f"jnp.argmax(x, {axis}, keepdims=True).astype(x.dtype)",
        f"lax.reduce_window(x, np.zeros((), x.dtype), lax.add, {pooling})",
        f"jnp.tensordot(x, jnp.sign(x), ([{axis}], [{axis}]))" if len(shape) < 3 else f"jnp.sum(x, {axis})",
        "lax.cond(x.sum() > 0, lambda y: y * 2, jnp.flip, x)",
    ]
    floats = [
        f"lax.reduce_window(x, -np.inf, lax.max, {pooling})",
        f"jax.grad(lambda y: lax.reduce_window(y, -np.inf, lax.max, {pooling}).sum())(x)",
        f"lax.conv(x.reshape(-1, 1, {shape[-1]}), {kernel}, ({rng.randint(1, 2)},), '{rng.choice(['SAME', 'VALID'])}')",
        f"jax.nn.softmax(x / 7, {axis})",
        f"jnp.floor(x - jnp.mean(x, {axis}, keepdims=True))",
    ]
    return exact + floats * (dtype != "int32")


def partition_spec(rng, shape, mesh, *, even):
    axes = [[] for _ in shape]
    counts = [1] * len(shape)
    for name, size in rng.sample(list(zip("abc", mesh, strict=False)), len(mesh)):
        dimension = rng.randrange(len(shape))
        if rng.random() < 0.85 and (not even or shape[dimension] % (counts[dimension] * size) == 0):
            axes[dimension].append(name)
            counts[dimension] *= size
    return tuple(tuple(names) or None for names in axes)


def define(lines, name, constrain):
    import jax
    import numpy as np

    scope = {"jax": jax, "jnp": jax.numpy, "lax": jax.lax, "np": np, "split": constrain}
    exec(compile("\n    ".join([f"def {name}(x, i, ids):", *lines, "return x"]), "program.py", "exec"), scope)
    return scope[name]


def generate(seed):
    import jax

    rng = random.Random(seed)
    mesh, dtype = rng.choice(MESHES), rng.choice(TYPES)
    first = shape = tuple(rng.choice(SIZES) for _ in range(rng.choice([1, 2, 2, 3])))
    arguments = [jax.ShapeDtypeStruct(*pair) for pair in ((first, dtype), ((), "int32"), ((4,), "int32"))]
    lines, even = [], rng.random() < 0.5
    for _ in range(rng.randint(1, 3)):
        family = rng.choice([movements, movements, lookups, scans, reductions])
        step = []
        if not lines or rng.random() < 0.6:
            step.append(f"x = split(x, {partition_spec(rng, shape, mesh, even=even)})")
        step.append(f"x = {rng.choice(family(rng, shape, rng.randrange(len(shape)), dtype))}")
        result = jax.eval_shape(define(lines + step, "probe", lambda x, _: x), *arguments)
        if result.ndim and 0 < result.size <= 4096:
            lines, shape = lines + step, result.shape
    lines.append(f"x = split(x, {partition_spec(rng, shape, mesh, even=even)})")
    specs = {"in": partition_spec(rng, first, mesh, even=True), "out": partition_spec(rng, shape, mesh, even=True)}
    return {"seed": seed, "mesh": mesh, "shape": first, "dtype": dtype, "lines": lines, **specs}


def run(program):
    """`right`, `wrong`, or `wrong-for-some-index` if indices of zero hide it."""
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    devices = np.array(jax.devices()[: np.prod(program["mesh"])]).reshape(program["mesh"])
    mesh = Mesh(devices, tuple("abc"[: devices.ndim]))

    def on(spec):
        return NamedSharding(mesh, PartitionSpec(*spec))

    name = f"sweep_{program['seed']}"
    function = define(program["lines"], name, lambda x, spec: jax.lax.with_sharding_constraint(x, on(spec)))
    sharded = jax.jit(function, in_shardings=(on(program["in"]), on(()), on(())), out_shardings=on(program["out"]))
    plain = jax.jit(define(program["lines"], "plain", lambda x, _: x))
    rng, size = np.random.default_rng(program["seed"]), int(np.prod(program["shape"]))
    is_coarse = program["dtype"] == "bfloat16"
    for index in (0, 0, 0, 0, 1, 2, 3, 4, 5, 7, 8, 11, 16, 30, -1, -3, -40):
        x = (rng.permutation(size) - size // 2).reshape(program["shape"])
        x = x if program["dtype"] == "int32" else x + rng.random(x.shape) / 2  # no ties
        ids = np.int32([0, index, index // 2, index - 1 if index > 0 else index])
        arguments = jax.numpy.asarray(x, program["dtype"]), np.int32(index), ids
        expected = np.asarray(plain(*arguments)).astype(np.float64)
        tolerance = (0.1 if is_coarse else 1e-4) * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerance *= program["dtype"] != "int32"
        for shard in sharded(*arguments).addressable_shards:
            actual = np.asarray(shard.data).astype(np.float64)
            if not np.allclose(actual, expected[shard.index], 0, tolerance, equal_nan=True):
                return "wrong" if index == 0 else "wrong-for-some-index"
    return "right"


def main():
    folder, first, last = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    flags = (
        f"--xla_force_host_platform_device_count=8 --xla_dump_to={folder / 'xla_dump'} --xla_dump_hlo_module_re=sweep"
    )
    os.environ["XLA_FLAGS"] = (
        f"{flags} --xla_dump_hlo_as_text --xla_dump_hlo_as_proto --xla_dump_hlo_pass_re=spmd-partitioning"
    )
    os.environ["JAX_PLATFORMS"] = "cpu"
    for seed in range(first, last):
        record = folder / f"{seed}.json"
        record.write_text(json.dumps({"seed": seed, "truth": "aborts"}))  # in case XLA ends the process
        program = generate(seed)
        record.write_text(json.dumps({**program, "truth": "aborts"}))
        try:
            program["truth"] = run(program)
        except Exception as error:
            program.update(truth="fails", error=str(error)[:300])
        record.write_text(json.dumps(program))


if __name__ == "__main__":
    main()
