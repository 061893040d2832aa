"""Faulty JAX programs. Each takes a mesh and a `Fix`, and gives what it would compile."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

HAS_RESHARD = hasattr(jax.sharding, "reshard")
BOTH = ("auto", "explicit")
AXIS_TYPES = {
    "auto": (AxisType.Auto, AxisType.Auto),
    "explicit": (AxisType.Explicit, AxisType.Explicit),
    "mixed": (AxisType.Explicit, AxisType.Auto),
}


class Case(NamedTuple):
    program: Callable
    rules: str
    kinds: tuple
    shape: tuple
    flags: tuple
    settings: dict


CASES = {}


def case(rules, kinds=("auto",), shape=(2, 2), flags=(), **settings):
    """`settings` are JAX's, for the faulty program and for the start of the fixed one."""

    def register(program):
        CASES[program.__name__] = Case(program, rules, kinds, shape, flags, settings)
        return program

    return register


def mesh_of(shape, kind):
    devices = np.array(jax.devices()[: np.prod(shape)])
    return Mesh(devices.reshape(shape), ("a", "b"), axis_types=AXIS_TYPES[kind])


def like(mesh, shape, *spec, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*spec)))


def is_explicit(mesh):
    return mesh.axis_types[0] == AxisType.Explicit


def sharded(mesh, x, *spec):
    return (jax.sharding.reshard if is_explicit(mesh) else lax.with_sharding_constraint)(
        x, NamedSharding(mesh, P(*spec))
    )


def per_shard(mesh, function, inputs, outputs):
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


@case("large-replicated-tensor", BOTH)
def replicated_argument(mesh, fix):
    weight = jax.device_put(np.ones((256, 256), np.float32), NamedSharding(mesh, P()))
    return jax.jit(lambda weight: jnp.tanh(weight).sum()).lower(fix.reshard(weight, P("a")))


@case("large-replicated-tensor", (*BOTH, "mixed"))
def replicated_product(mesh, fix):
    def step(q):
        spec = P("b" if fix.says("on Auto axes") else "a")
        scores = fix.result(jnp.dot(q, q.T, **fix.keywords("out_sharding", spec=P("a"))), spec)
        return jax.nn.softmax(scores) @ q

    return jax.jit(step).lower(like(mesh, (256, 8)))


@case("large-replicated-tensor", BOTH)
def replicated_result(mesh, fix):
    def step(x):
        return jnp.tanh(fix.operand(x[:, None], P("a")) * x)

    return jax.jit(step, **fix.keywords("out_shardings", spec=P("a"))).lower(like(mesh, (256,)))


@case("large-replicated-tensor", BOTH)
def replicated_in_shard_map(mesh, fix):
    spec = P("a") if fix.says("a mesh axis in the `in_specs`") else P()
    step = per_shard(mesh, lambda q, k: jax.nn.softmax(q @ k.T) @ k, (spec, P()), spec)
    return jax.jit(step).lower(like(mesh, (256, 8), *spec), like(mesh, (256, 8)))


@case("large-replicated-tensor,gather-compute-slice", jax_threefry_partitionable=False)
def random_without_the_flag(mesh, fix):
    def init(key):
        return jax.random.truncated_normal(key, -2, 2, (512, 512))

    fix.code("jax.config.update")
    return jax.jit(init, out_shardings=NamedSharding(mesh, P(("a", "b")))).lower(jax.random.key(0))


def _recurrence_gradient(cell, h):
    return jax.grad(lambda h: lax.scan(lambda h, _: (cell(h), None), h, length=24)[0].sum())(h)


@case("collective-in-loop", BOTH)
def gather_by_the_compiler_in_a_loop(mesh, fix):
    def step(w, h):
        w = fix.reshard(w, P())
        cell = jax.checkpoint(lambda w, h: jnp.tanh(h @ sharded(mesh, w)))
        return _recurrence_gradient(partial(cell, w), h)

    return jax.jit(step).lower(like(mesh, (128, 128), "a"), like(mesh, (64, 128), "a"))


@case("collective-in-loop")
def gather_by_hand_in_a_loop(mesh, fix):
    def step(w, h):
        gather = partial(lax.all_gather, axis_name="a", tiled=True)
        is_moved = fix.says("move the collective in front of the loop, outside any `jax.checkpoint`")
        cell = jax.checkpoint(lambda w, h: jnp.tanh(h @ (w if is_moved else gather(w))))
        return _recurrence_gradient(partial(cell, gather(w) if is_moved else w), h)

    return jax.jit(per_shard(mesh, step, P("a"), P("a"))).lower(like(mesh, (128, 128), "a"), like(mesh, (64, 128), "a"))


@case("involuntary-remat", BOTH, shape=(2, 4))
def two_changes_of_sharding_at_once(mesh, fix):
    def step(x):
        x = sharded(mesh, jnp.sin(x), "a", None)
        if fix.says("go through P('a', 'b')") or fix.says("one mesh axis at a time"):
            x = fix.reshard(x, P("a", "b"))
        return jnp.cos(sharded(mesh, x, None, "b"))

    return jax.jit(step).lower(like(mesh, (256, 256), "a"))


@case("gather-compute-slice")
def transform_along_a_split_dimension(mesh, fix):
    if fix.says("a dimension that `fft` treats as a batch, and call it inside `shard_map`"):
        return jax.jit(per_shard(mesh, jnp.fft.fft, P("a"), P("a"))).lower(like(mesh, (256, 256), "a"))
    step = jax.jit(lambda x: jnp.fft.fft(x) * 2, out_shardings=NamedSharding(mesh, P(None, "a")))
    return step.lower(like(mesh, (256, 256), None, "a"))


@case("scan-over-sharded-axis")  # on Explicit axes, JAX refuses the program
def running_sum_along_a_split_dimension(mesh, fix):
    def step(x):
        spec = P("a", None) if fix.says("split dimension 0 instead") else P(None, "a")
        return fix.reshard(jnp.cumsum(fix.reshard(jnp.tanh(x), spec), axis=1), spec)

    return jax.jit(step).lower(like(mesh, (8, 64), None, "a"))


@case("topology-crossing", (*BOTH, "mixed"), shape=(8, 2), flags=("--topology", "dgx-h100:2"))
def tensor_parallel_across_nodes(mesh, fix):
    pasted = fix.pasted_mesh()
    assert dict(zip(pasted.axis_names, pasted.axis_types, strict=True)) == dict(zip("ab", mesh.axis_types, strict=True))
    spec = ("b",) if mesh.axis_types[1] == AxisType.Explicit else ()
    out = {"out_sharding": NamedSharding(pasted, P(*spec))} if is_explicit(mesh) else {}
    arguments = like(pasted, (8192, 256), "b"), like(pasted, (256, 64), None, "a"), like(pasted, (64, 256), "a")
    return jax.jit(lambda x, up, down: jnp.dot(jnp.tanh(x @ up), down, **out)).lower(*arguments)


@case("topology-crossing", shape=(8, 2), flags=("--topology", "dgx-h100:2"))
def mesh_from_a_config(mesh, fix):
    if axes := fix.axes():
        mesh = Mesh(np.array(jax.devices()).reshape(*axes.values()), tuple(axes))
    arguments = like(mesh, (8192, 256), "b"), like(mesh, (256, 64), None, "a"), like(mesh, (64, 256), "a")
    return jax.jit(lambda x, up, down: jnp.tanh(x @ up) @ down).lower(*arguments)


SMALL_DEVICE = ("--topology", "small.toml")


@case("exceeds-device-memory", BOTH, flags=SMALL_DEVICE)
def replicated_optimizer_state(mesh, fix):
    def step(state):
        moments = [
            0.9 * m + sharded(mesh, jnp.sin(w), *spec) for w, m in zip(state["weights"], state["moments"], strict=True)
        ]
        weights = [w - sharded(mesh, m, ("a", "b")) for w, m in zip(state["weights"], moments, strict=True)]
        return {"weights": weights, "moments": moments}

    spec = (("a", "b"),) if fix.says("shard the replicated arguments in `state['moments']`") else ()
    state = {"weights": [like(mesh, (1024, 1024), ("a", "b"))] * 3, "moments": [like(mesh, (1024, 1024), *spec)] * 3}
    return jax.jit(step, donate_argnums=0).lower(state)


@case("exceeds-device-memory", flags=SMALL_DEVICE)
def state_held_twice(mesh, fix):
    donated = (0,) if fix.says("donate the state that the step replaces, with `donate_argnums`") else ()
    return jax.jit(lambda state: state * 0.9, donate_argnums=donated).lower(like(mesh, (4096, 3072), ("a", "b")))


@case("exceeds-device-memory", flags=SMALL_DEVICE)
def scan_saves_every_layer(mesh, fix):
    def layer(x, scale):
        return jnp.tanh(jnp.sin(jnp.exp(jnp.cos(x * scale)))), None

    body = jax.checkpoint(layer) if fix.says("wrap the scan's body in `jax.checkpoint`") else layer
    step = jax.grad(lambda scales, x: lax.scan(body, x, scales)[0].sum())
    return jax.jit(step).lower(like(mesh, (32,)), like(mesh, (1024, 256), ("a", "b")))


@case("exceeds-device-memory", BOTH, flags=SMALL_DEVICE)
def large_temporary(mesh, fix):
    def step(q):
        spec = P(("a", "b"))
        scores = fix.result(jnp.dot(q, q.T, **fix.keywords("out_sharding", spec=spec)), spec)
        return jnp.sort(scores)[:, 0]

    return jax.jit(step).lower(like(mesh, (2560, 8)))


@case("missed-donation")
def state_not_donated(mesh, fix):
    def step(state, batch):
        gradient = jax.grad(lambda w: jnp.tanh(batch @ w).sum())(state)
        return state - 0.1 * gradient

    return jax.jit(step, **fix.keywords("donate_argnames")).lower(like(mesh, (512, 512), "a"), like(mesh, (8, 512)))


@case("large-constant")
def closed_over_table(mesh, fix):
    table, ids = np.arange(256 * 256, dtype=np.float32).reshape(256, 256), np.arange(4)
    if fix.says("pass the data to the jitted function as an argument"):
        return jax.jit(lambda ids, table: table[ids]).lower(ids, table)
    return jax.jit(lambda ids: jnp.asarray(table)[ids]).lower(ids)


@case("host-sync-in-loop")
def print_in_a_scan(mesh, fix):
    is_moved = fix.says("return the values from the `scan` and print them after it")

    def body(x, _):
        if not is_moved:
            jax.debug.print("{}", x)
        return jnp.sin(x), x

    def step(x):
        x, values = lax.scan(body, x, length=1000)
        if is_moved:
            jax.debug.print("{}", values)
        return x

    return jax.jit(step).lower(1.0)


@case("host-sync-in-loop")
def print_in_every_iteration(mesh, fix):
    def body(i, x):
        if fix.says("print under `lax.cond(i % 100 == 0, ...)`"):
            lax.cond(i % 100 == 0, lambda: jax.debug.print("{}", x), lambda: None)
        else:
            jax.debug.print("{}", x)
        return jnp.sin(x)

    return jax.jit(lambda x: lax.fori_loop(0, 1000, body, x)).lower(1.0)


def score(x, scale):
    y = jnp.tanh(x * scale)
    return y.sum()


@case("recompilation")
def changing_shape(mesh, fix):
    lengths = {32 if fix.says("pad the argument to a few fixed sizes") else length for length in range(20, 26)}
    return [jax.jit(score).lower(np.ones(length, np.float32), 2.0) for length in lengths]


@case("recompilation")
def changing_constant(mesh, fix):
    if fix.says("pass the value as an ordinary argument"):
        return jax.jit(score).lower(np.ones(8, np.float32), 2.0)
    return [jax.jit(score, static_argnums=1).lower(np.ones(8, np.float32), 2.5 + step) for step in range(6)]


@case("recompilation", BOTH)
def changing_sharding(mesh, fix):
    specs = [P("a"), P("b"), P(None, "a"), P(None, "b"), P("a", "b"), P("b", "a")]
    placed = [fix.reshard(jax.device_put(np.ones((8, 8), np.float32), NamedSharding(mesh, s)), P("a")) for s in specs]
    return [jax.jit(score).lower(x, 2.0) for x in {x.sharding: x for x in placed}.values()]


@case("divergent-collective")
def collective_in_a_branch(mesh, fix):
    def step(x):
        return lax.cond(fix.value(x.sum() > 0, r"lax\.pmax"), lambda: lax.psum(x, "a"), lambda: x)

    return jax.jit(per_shard(mesh, step, P("a"), P("a"))).lower(like(mesh, (8,), "a"))


@case("divergent-collective")
def collective_in_an_uneven_loop(mesh, fix):
    def step(x):
        return lax.while_loop(lambda x: fix.value(x.sum() < 9, r"lax\.pmax"), lambda x: x + lax.psum(x, "a"), x)

    return jax.jit(per_shard(mesh, step, P("a"), P("a"))).lower(like(mesh, (8,), "a"))


@case("unreplicated-output", BOTH)
def sum_left_out(mesh, fix):
    step = per_shard(mesh, lambda x: fix.value(x.sum(0), r"lax\.psum"), P("a"), P())
    return jax.jit(step).lower(like(mesh, (8, 4), "a"))


@case("partition-changes-result")
def start_value_on_each_shard(mesh, fix):
    def step(x):
        if fix.says("start from the neutral value"):
            return lax.reduce(x, 0.0, lax.add, (0,)) + 5
        return lax.reduce(x, 5.0, lax.add, (0,))

    return jax.jit(step).lower(like(mesh, (8,), "a"))


@case("shard-offset-overflow", jax_enable_x64=True)
def dimension_too_long(mesh, fix):
    ids = like(mesh, (8,), dtype=jnp.int64)
    if fix.says("make the array with two dimensions, and shard the first"):
        flags = like(mesh, (2**16, 2**16), ("a", "b"), dtype=jnp.int8)
        return jax.jit(lambda flags, ids: flags[ids // 2**16, ids % 2**16]).lower(flags, ids)
    return jax.jit(lambda flags, ids: flags[ids]).lower(like(mesh, (2**32,), ("a", "b"), dtype=jnp.int8), ids)


@case("shard-offset-overflow", jax_enable_x64=True)
def narrow_index_by_hand(mesh, fix):
    def step(x):
        size = 2**31 - 8
        start = fix.code(r"lax\.axis_index", name=("a", "b"), size=size, jnp=jnp)
        return lax.dynamic_slice(x, [lax.axis_index(("a", "b")) * size if start is None else start], [4])

    return jax.jit(per_shard(mesh, step, P(), P(("a", "b")))).lower(like(mesh, (2**33,), dtype=jnp.int8))


@case("invalid-device-groups")
def groups_for_fewer_devices(mesh, fix):
    """JAX checks `axis_index_groups`, so this is a primitive of the user's own."""
    groups = [[0, 1], [2, 3]] if fix.says("put each device in exactly one group") else [[0, 1]]

    def lower(context, x):
        listed, channel = ir.DenseIntElementsAttr.get(np.int64(groups)), stablehlo.ChannelHandle.get(1, 1)
        op = stablehlo.AllReduceOp([x.type], [x], listed, channel_handle=channel, use_global_device_ids=True)
        scalar = ir.RankedTensorType.get([], ir.F32Type.get())
        block = op.regions[0].blocks.append(scalar, scalar)
        with ir.InsertionPoint(block):
            stablehlo.return_([stablehlo.add(*block.arguments)])
        return op.results

    pair_sum = Primitive("pair_sum")
    pair_sum.def_abstract_eval(lambda x: x)
    mlir.register_lowering(pair_sum, lower)
    step = per_shard(mesh, lambda x: pair_sum.bind(x), P(("a", "b")), P(("a", "b")))
    return jax.jit(step).lower(like(mesh, (8,), ("a", "b")))


@case("communication-bound", BOTH, shape=(4, 1))
def small_batch(mesh, fix):
    factor = re.search(r"a batch that is (\d+) times as large", fix.help)
    tokens = 4 * 64 * (int(factor[1]) if factor else 1)
    step = jax.jit(lambda x, w: x @ sharded(mesh, w))
    return step.lower(like(mesh, (tokens, 8192), "a"), like(mesh, (8192, 32768), "a"))


@case("communication-bound", BOTH, shape=(4, 1))
def gathered_experts(mesh, fix):
    def step(tokens, experts):
        if fix.says("keep the stack split over `a`"):
            return jnp.einsum("etd,edf->etf", fix.reshard(tokens, P("a")), experts)
        return jnp.einsum("etd,edf->etf", tokens, sharded(mesh, experts))

    return jax.jit(step).lower(like(mesh, (8, 4096, 4096), None, "a"), like(mesh, (8, 4096, 8192), "a"))


@case("communication-bound", shape=(16, 1))
def long_tensor_axis(mesh, fix):
    if fix.says("split the batch instead"):
        shorter = re.search(r"make `a` (\d+) long", fix.help)
        size = int(shorter[1]) if shorter else 1
        mesh = mesh_of((size, 16 // size), "auto")
    weights = like(mesh, (2048, 2048), None, "a"), like(mesh, (2048, 2048), "a")
    step = jax.jit(lambda x, up, down: jnp.tanh(x @ up) @ down)
    return step.lower(like(mesh, (65536, 2048), "b"), *weights)


@case("device-order-mismatch")
def two_device_orders(mesh, fix):
    second = fix.code(r"^Mesh\(", Mesh=Mesh, shape=(4,), names=("x",)) or Mesh(mesh.devices.T.ravel(), ("x",))
    return [
        jax.jit(lambda x: jnp.sin(x).sum(0)).lower(like(mesh, (8, 8), "a", "b")),
        jax.jit(lambda x: jnp.cos(x).sum(1)).lower(like(second, (8, 8), None, "x")),
    ]


@case("hosts-disagree", flags=("--hosts",))
def loop_over_a_set(mesh, fix):
    def on_host(names):
        def step(metrics):
            ordered = sorted(names) if fix.says("iterate over `sorted(...)`") else names
            return [lax.all_gather(metrics[name], "a") for name in ordered]

        metrics = {"loss": like(mesh, (8,), "a"), "norm": like(mesh, (8,), "a")}
        return jax.jit(per_shard(mesh, step, P("a"), P())).lower(metrics)

    return [on_host(["loss", "norm"]), on_host(["norm", "loss"])]


@case("f32-promotion")
def numpy_scale(mesh, fix):
    def step(x, up, down):
        return jnp.tanh(fix.value(x * np.float32(2), "astype") @ up) @ down

    return jax.jit(step).lower(*[like(mesh, (256, 256), dtype=jnp.bfloat16)] * 3)


@case("materialized-attention")
def plain_attention(mesh, fix):
    def step(q, k, v):
        def attend(q):
            return jax.nn.softmax(q @ k.T) @ v

        return fix.code("jax.lax.map", attend=attend, q=q) if fix.help else attend(q)

    return jax.jit(step).lower(*[like(mesh, (8192, 64))] * 3)


@case("reduce-in-accumulation", BOTH)
def accumulated_gradients(mesh, fix):
    def accumulate(w, batches):
        gradient = jax.grad(lambda w, x: jnp.tanh(x @ w).sum())
        total = lax.scan(lambda total, x: (total + gradient(w, x), None), jnp.zeros_like(w), batches)[0]
        return fix.value(total, "psum")

    if fix.says("run the loop inside a `shard_map` over 'a' with `check_vma=False`"):
        accumulate = per_shard(mesh, accumulate, (P(), P(None, "a")), P())
    return jax.jit(accumulate).lower(like(mesh, (256, 256)), like(mesh, (8, 64, 256), None, "a"))


@case("pipeline-bubble", shape=(4, 1))
def two_microbatches(mesh, fix):
    count = int(re.search(r"into (\d+) microbatches", fix.help)[1]) if fix.help else 2

    def run(w, batch):
        def tick(received, t):
            y = jnp.tanh(jnp.where(lax.axis_index("a") == 0, batch.reshape(count, -1, 64)[t], received) @ w)
            return lax.ppermute(y, "a", [(0, 1), (1, 2), (2, 3)]), y

        return lax.scan(tick, batch[: len(batch) // count], jnp.arange(count + 3))[1]

    return jax.jit(per_shard(mesh, run, (P("a"), P()), P("a"))).lower(like(mesh, (256, 64), "a"), like(mesh, (64, 64)))


def _suggested(fix, *spec):
    """The spec that the help gives, or else the faulty one."""
    return tuple(fix.code(r"^P\(") or spec)


@case("replicated-compute", BOTH)
def constraint_without_the_batch_axis(mesh, fix):
    def step(x, w):
        return jnp.tanh(sharded(mesh, x, *_suggested(fix, None, None)) @ w).sum()

    return jax.jit(step).lower(like(mesh, (4096, 1024), ("a", "b")), like(mesh, (1024, 1024)))


@case("replicated-compute,unused-mesh-axis", ("explicit",))
def out_sharding_without_the_model_axis(mesh, fix):
    def step(x, w):
        wanted = NamedSharding(mesh, P(*_suggested(fix, "a", None)))
        return jnp.tanh(jnp.dot(x, w, out_sharding=wanted)).sum()

    return jax.jit(step).lower(like(mesh, (4096, 1024), "a"), like(mesh, (1024, 4096), None, "b"))


@case("replicated-compute", shape=(4, 1))
def both_operands_gathered(mesh, fix):
    def scores(x, y):
        rows = x if fix.says("gather only one operand") else lax.all_gather(x, "a", tiled=True)
        return lax.pmean(jnp.tanh(rows @ lax.all_gather(y, "a", tiled=True).T).mean(), "a")

    return jax.jit(per_shard(mesh, scores, P("a"), P())).lower(*[like(mesh, (4096, 1024), "a")] * 2)


@case("replicated-compute")
def in_specs_without_an_axis(mesh, fix):
    rows = P(("a", "b") if fix.says("add `b` to its `in_specs` and `out_specs`") else "a")
    layer = per_shard(mesh, lambda x, w: jnp.tanh(x @ w), (rows, P()), rows)
    return jax.jit(layer).lower(like(mesh, (4096, 1024), "a"), like(mesh, (1024, 1024)))


@case("replicated-compute", BOTH, shape=(4, 1))
def batch_not_split(mesh, fix):
    x = like(mesh, (4096, 1024), "a" if fix.says("split the batch along `a`") else None)
    return jax.jit(lambda x, w: jnp.tanh(x @ w).sum()).lower(x, like(mesh, (1024, 1024)))


@case("unused-mesh-axis", shape=(4, 1))
def table_not_split(mesh, fix):
    def step(tables, ids):
        return sum(table[ids] for table in tables)

    last = like(mesh, (1 << 24, 128), "a" if fix.says("split it along `a`") else None)
    return jax.jit(step).lower([like(mesh, (1 << 24, 128), "a"), last], like(mesh, (64,), "a", dtype=jnp.int32))


@case("uneven-sharding", shape=(4, 1))
def five_frames_on_four_devices(mesh, fix):
    def step(x, w):
        spec = (None, "a") if fix.says("split another dimension along `a`") else ("a",)
        return sharded(mesh, jnp.tanh(sharded(mesh, x, *spec) @ w), *spec).sum()

    return jax.jit(step).lower(like(mesh, (5, 4096, 1024)), like(mesh, (1024, 1024)))


@case("uneven-sharding,replicated-compute", shape=(1, 4))
def three_heads_on_four_devices(mesh, fix):
    heads = 4 if fix.says("make this one a multiple of 4") else 3

    def step(x, w):
        q = (x @ w).reshape(4096, heads, -1)
        return jnp.tanh(jnp.einsum("qhd,khd->hqk", q, q)).sum()

    return jax.jit(step).lower(like(mesh, (4096, 768)), like(mesh, (768, 768), None, "b"))


_LONG, _TRIPS = 1 << 18, 200


def _loop_over(mesh, trip, start=lambda x: x):
    return jax.jit(lambda x: lax.scan(trip, start(x), jnp.arange(_TRIPS))).lower(like(mesh, (_LONG,)))


@case("copy-in-loop", shape=(1, 1))
def read_before_the_write(mesh, fix):
    def reads_first(x, i):
        return x.at[i + 1].set(3.0), x[i]

    def reads_afterwards(carry, i):
        x = carry[0].at[i + 1].set(3.0)
        return (x, x[i + 1]), carry[1]

    if fix.says("only after the write, and carry"):
        return _loop_over(mesh, reads_afterwards, lambda x: (x, x[0]))
    return _loop_over(mesh, reads_first)


@case("copy-in-loop", shape=(1, 1))
def swap_in_two_writes(mesh, fix):
    def swap(x, i):
        indices = jnp.stack([i, 7 * i])
        merged = fix.code("indices", x=x, indices=indices, values=x[indices[::-1]])
        return x.at[i].set(x[7 * i]).at[7 * i].set(x[i]) if merged is None else merged, None

    return _loop_over(mesh, swap)


@case("copy-in-loop", shape=(1, 1))
def cache_through_xs_and_ys(mesh, fix):
    def sliced(cache, t):
        return lax.scan(lambda h, row: (h + row[t], row.at[t].set(h)), 1.0, cache)[1], None

    def carried(cache, t):
        def layer(carry, i):
            cache = carry[1].at[i, t].set(carry[0])
            return (carry[0] + cache[i, t], cache), None

        return lax.scan(layer, (1.0, cache), jnp.arange(16))[0][1], None

    return _loop_over(mesh, carried if fix.says("in the carry of this `scan`") else sliced, lambda x: x.reshape(16, -1))


@case("copy-in-loop", shape=(1, 1))
def choice_between_whole_arrays(mesh, fix):
    def write(x, i, keep):
        masked = fix.code("jnp.where", jnp=jnp, x=x, i=i, keep=keep, new=1.0)
        return lax.cond(keep, lambda: x.at[i].set(1.0), lambda: x) if masked is None else masked

    def trip(x, i):
        return jax.vmap(write, (0, None, 0))(x, i, i % 4 == jnp.arange(4)), None

    return _loop_over(mesh, trip, lambda x: x.reshape(4, -1))


@case("copy-in-loop", shape=(1, 1))
def writes_in_a_batched_while(mesh, fix):
    def fill(x, length):
        if fix.says("one length for the whole batch"):
            return lax.fori_loop(
                0, _TRIPS, lambda i, x: fix.code("jnp.where", jnp=jnp, x=x, i=i, keep=i < length, new=1.0), x
            )
        return lax.while_loop(lambda c: c[0] < length, lambda c: (c[0] + 1, c[1].at[c[0]].set(1.0)), (0, x))[1]

    return jax.jit(jax.vmap(fill)).lower(like(mesh, (4, _LONG)), like(mesh, (4,), dtype=jnp.int32))


@case("copy-in-loop", shape=(1, 1))
def carry_with_the_old_array(mesh, fix):
    def trip(carry, i):
        x = carry[0]
        if fix.says("only the entries"):
            new = x.at[i].set(x[i] + 1)
            return (new, new[i] - 1), None
        return (x.at[i].add(1), x), None

    return _loop_over(mesh, trip, lambda x: (x, x[0] if fix.says("only the entries") else x + 1))


@case("copy-in-loop", shape=(1, 1))
def gradient_of_a_filled_array(mesh, fix):
    def fills(carry, i):
        return (jnp.sin(carry[0]), carry[1].at[i].set(carry[0])), None

    def states(h):
        if fix.says("as its `ys`"):
            return lax.scan(lambda h, _: (jnp.sin(h), h), h, length=_TRIPS)[1]
        return lax.scan(fills, (h, jnp.zeros((_TRIPS, h.size))), jnp.arange(_TRIPS))[0][1]

    return jax.jit(jax.grad(lambda h: (states(h) ** 2).sum())).lower(like(mesh, (1024,)))


@case("sync-in-loop-condition", BOTH)
def batched_solver(mesh, fix):
    def root(a):
        return lax.while_loop(lambda x: jnp.abs(x * x - a) > 1e-4, lambda x: (x + a / x) / 2, a)

    solve = jax.vmap(root)
    solve = per_shard(mesh, solve, P("a"), P("a")) if fix.says("`vmap` inside `shard_map`") else solve
    return jax.jit(solve).lower(like(mesh, (64,), "a"))


@case("slow-compile", shape=(1, 1))
def python_loop(mesh, fix):
    def trip(x):
        for _ in range(4):
            x = x * x - x
        return x

    def run(x):
        if fix.says("`lax.fori_loop`"):
            return lax.fori_loop(0, _TRIPS, lambda _, x: trip(x), x)
        for _ in range(_TRIPS):
            x = trip(x)
        return x

    return jax.jit(run).lower(like(mesh, (8,)))


@case("slow-compile", shape=(1, 1))
def maximum_of_a_constant(mesh, fix):
    table = np.arange(1 << 16, dtype=np.float32).reshape(256, 256)

    def step(x):
        return x * fix.value(jnp.asarray(table), "optimization_barrier").max(0)

    return jax.jit(step).lower(like(mesh, (256,)))


@case("stacked-invariant")
def cast_in_a_recurrent_cell(mesh, fix):
    def loss(w, h):
        w = fix.code("jax.tree.map", params=w, dtype=h.dtype) if fix.help else w

        def cell(h, _):
            # jax 0.10 moves the cast out by itself, unless a barrier ties it to the carry. jax 0.12 does not.
            cast = w if w.dtype == h.dtype else lax.optimization_barrier((w, h))[0].astype(h.dtype)
            return jnp.tanh(h @ cast), None

        return lax.scan(cell, h, length=24)[0].sum()

    return jax.jit(jax.grad(loss)).lower(like(mesh, (128, 128)), like(mesh, (8, 128), "a", dtype=jnp.bfloat16))
