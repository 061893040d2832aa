"""The programs of the differential test. They are text, so that only the oracle's process imports jax."""

# An expression, and its arguments. `f32[2,3]` holds random values, and `s32[4]~9` whole ones from -9 to 9.
_FLOAT_UNARY = [
    "abs",
    "neg",
    "sign",
    "floor",
    "ceil",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "logistic",
    "sqrt",
    "rsqrt",
    "cbrt",
    "sin",
    "cos",
    "tan",
    "tanh",
    "erf",
    "erf_inv",
    "is_finite",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "lgamma",
]
_GATHER = "lax.gather(a, b, lax.GatherDimensionNumbers({}), {}, mode='{}')"
_SCATTER = "lax.{}(a, b, c, lax.ScatterDimensionNumbers({}), mode='promise_in_bounds')"
_CONV = "lax.conv_general_dilated(a, b, {})"

ONE_DEVICE = [
    *((f"lax.{name}(a)", "f32[3,7]") for name in _FLOAT_UNARY),
    *(
        (f"lax.{name}(a, b)", "f32[3,7] f32[3,7]")
        for name in ["add", "sub", "mul", "div", "rem", "max", "min", "pow", "atan2", "nextafter"]
    ),
    *((f"lax.{name}(a, b)", "f32[40]~2 f32[40]~2") for name in ["eq", "ne", "lt", "le", "gt", "ge"]),
    *(
        (
            "[f(a, b) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.lt, lax.bitwise_xor)]",
            f"{t}[60]~9 {t}[60]~2",
        )
        for t in ("s8", "u8", "s32", "u32", "s64", "u64")
    ),
    *(
        (
            "[f(a * 37, b) for f in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)]",
            f"{t}[200]~99 {t}[200]~70",
        )
        for t in ("s8", "u16", "s32", "u64")
    ),
    *(("lax.clz(a), lax.population_count(a), ~a, -a", f"{t}[50]~99") for t in ("s8", "u16", "s32", "s64")),
    ("lax.div(a * 0 + -(2**31), a), lax.rem(a * 0 + -(2**31), a), a * 2**30", "s32[20]~3"),
    ("a & b, a | b, a ^ b, ~a, jnp.any(a, 0), jnp.all(b, 1)", "pred[3,4] pred[3,4]"),
    ("jnp.round(a / 2), lax.round(a / 2), lax.clamp(-1.0, a.astype(float), 2.0), jnp.where(a > 0, a, 3)", "f32[30]~9"),
    ("[(a * 1e3).astype(t) for t in ('int8', 'uint8', 'int32', 'uint32', 'bool', 'bfloat16', 'float16')]", "f32[30]"),
    ("(a / a * a).astype('int32'), (1 / a).astype('int32'), jnp.maximum(a / a, 0)", "f32[30]~1"),
    ("a.astype('float8_e4m3fn'), a.astype('float8_e5m2')", "f32[30]"),
    ("a.astype('int4').astype('int32'), a.astype('uint4').astype('int32')", "s8[30]~40"),
    ("lax.reduce_precision(a * 3e4, 5, 4), lax.reduce_precision(a, 8, 7)", "f32[30]"),
    ("a * b + a, jnp.tanh(a), a @ b.T", "bf16[4,6]~5 bf16[4,6]~5"),
    (
        "a * a / (a + 3), jnp.abs(a), a.real, a.imag, jnp.conj(a), jnp.exp(a), jnp.sign(a), lax.complex(b, b)",
        "c64[9] f32[9]",
    ),
    ("[lax.bitcast_convert_type(a, t) for t in ('int32', 'uint8', 'uint16')]", "f32[3,2]"),
    ("lax.bitcast_convert_type(a, 'int32'), lax.bitcast_convert_type(a, 'uint4').astype('int32')", "u8[3,4]~99"),
    ("a.transpose(2, 0, 1).reshape(4, 6) + 1, a.T, jnp.flip(a, (0, 2)), a[:, ::2, 1:]", "f32[2,3,4]"),
    ("lax.broadcast_in_dim(a, (2, 5, 3, 4), (0, 2)), lax.broadcasted_iota('int32', (2, 3, 4), 1)", "f32[2,3]"),
    ("jnp.concatenate([a, b, a], 1), a[:0]", "f32[2,3] f32[2,1]"),
    *(
        (f"lax.pad(a, b, {p})", "f32[4,5] f32[]")
        for p in ("[(1,2,0),(0,1,2)]", "[(-1,-1,1),(-3,2,2)]", "[(-4,5,0),(2,-6,1)]")
    ),
    *(
        (
            "lax.dynamic_slice(a, (b[0], b[1]), (2, 3)), lax.dynamic_update_slice(a, -a[:2, :3], (b[2], b[3]))",
            f"f32[5,6] {t}",
        )
        for t in ("s32[4]~3", "s32[4]~20", "u32[4]~20", "s8[4]~9")
    ),
    ("a[b], a[:, b], a[b, :, b], jnp.take(a, b, 2, mode='fill', fill_value=0)", "f32[4,5,3] s32[2,3]~7"),
    (_GATHER.format("(0, 2), (), (1, 0)", (2, 3), "promise_in_bounds"), "f32[5,6] s32[7,2]~8"),
    (
        "jnp.take_along_axis(a, b, 1, mode='clip'), jax.vmap(lambda r, i: lax.dynamic_slice(r, i[:1], (2,)))(a, b)",
        "f32[4,5] s32[4,3]~6",
    ),
    ("a.at[b].add(c), a.at[b].max(c), a.at[b].min(c), a.at[b].mul(c)", "f32[5,3] s32[8]~7 f32[8,3]"),
    ("a.at[jnp.argsort(b)].set(c), a.at[:, 1].set(7)", "f32[8,3] f32[8] f32[8,3]"),
    (_SCATTER.format("scatter_add", "(1, 2), (), (1, 0)"), "f32[5,6] s32[9,2]~5 f32[9,2,3]"),
    ("jax.vmap(lambda r, i, u: r.at[i].add(u), (1, 0, 0))(a, b, c)", "f32[5,3] s32[3,4]~6 f32[3,4]"),
    ("a.at[b].apply(lambda v: v * 2 + 1)", "f32[5] s32[9]~4"),
    ("a.sum((0, 2)), a.max(1), a.min(), a.prod(0), a[:0].sum(0), jnp.argmax(a, 1), jnp.argmin(a)", "f32[3,5,4]"),
    ("jnp.argmax(a, 1), a.sum(dtype='int8'), lax.reduce(a, np.int8(0), lax.bitwise_xor, (0,))", "s8[9,40]~99"),
    ("jnp.cumsum(a, 1), lax.cummax(a, 0, True), lax.cumlogsumexp(a, 1), lax.associative_scan(jnp.add, a)", "f32[5,37]"),
    ("lax.reduce_window(a, 0.0, lax.add, (2, 3), (2, 1), ((1, 2), (0, 1)), (2, 1), (1, 2))", "f64[5,7]"),
    ("lax.reduce_window(a, -np.inf, lax.max, (3, 2), (1, 2), 'SAME')", "f32[5,7]"),
    (
        "jax.jvp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), 'VALID'), (a,), (b,))",
        "f32[4,6] f32[4,6]",
    ),
    *(
        (f"jax.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, {w}) ** 2).sum())(a)", "f32[6,7]")
        for w in ("(2, 2), (2, 2), 'VALID'", "(3, 3), (1, 2), 'SAME'")
    ),
    ("jnp.sort(a, 0), jnp.argsort(a, 1), lax.sort((a, b), num_keys=2), jnp.sort(a / a)", "f32[5,13]~3 f32[5,13]"),
    ("lax.top_k(a, 3), lax.top_k(b, 4)", "f32[4,11] s32[3,9]~3"),
    (
        "a @ b, jnp.einsum('bij,bjk->kbi', a, b), jnp.einsum('bij,bjk->ik', a, b), jnp.vdot(a, a)",
        "f32[2,3,4] f32[2,4,5]",
    ),
    ("lax.dot(a, b, preferred_element_type='int32'), a @ b", "s8[3,9]~99 s8[9,4]~99"),
    (_CONV.format("(1, 2), 'SAME'"), "f32[2,3,6,7] f32[4,3,3,2]"),
    (_CONV.format("(2, 1), ((2, 1), (-1, 3)), (2, 1), (1, 2), ('NHWC', 'HWIO', 'NHWC')"), "f32[2,5,6,3] f32[2,3,3,4]"),
    (_CONV.format("(1,), 'VALID', feature_group_count=3"), "f32[2,6,7] f32[9,2,3]"),
    (_CONV.format("(1,), 'VALID', batch_group_count=2"), "f32[4,3,7] f32[6,3,3]"),
    ("jax.grad(lambda p: (lax.conv(*p, (2, 1), 'SAME') ** 2).sum())((a, b))", "f32[2,2,5,6] f32[3,2,3,2]"),
    ("jnp.fft.fft(a), jnp.fft.ifft2(a), jnp.fft.rfft2(b), jnp.fft.irfft(a)", "c64[4,5] f32[4,6]"),
    (
        "lax.fori_loop(0, b + 4, lambda i, x: x * 0.5 + i, a), lax.scan(lambda c, x: (c + x, c), a[0], a)",
        "f32[3,4] s32[]~3",
    ),
    (
        "lax.cond(a[0] > 0, jnp.sin, jnp.cos, a), [lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], a) for i in b]",
        "f32[4] s32[5]~4",
    ),
    ("jax.grad(lambda x: jax.checkpoint(jnp.sin)(x).sum())(a), lax.optimization_barrier((a, a + 1))", "f32[4]"),
    ("jax.random.bits(jax.random.key(a), (7,)), jax.random.normal(jax.random.key(a), (9,), 'float32')", "u32[]~99"),
    ("jax.random.permutation(jax.random.key(a), 12)", "u32[]~99"),
    *(
        (f"[lax.rng_bit_generator(a, s, t, lax.RandomAlgorithm.{algorithm}) for s, t in {shapes}]", "u64[2]~99")
        for algorithm in ("RNG_DEFAULT", "RNG_THREE_FRY", "RNG_PHILOX")
        for shapes in ([((3, 5), "uint32"), ((3, 4), "uint8"), ((), "uint32"), ((5,), "uint64")],)
    ),
]

# Run on a 2x2 mesh with the axes x and y. `local` is shard_map with inputs and outputs split both ways.
SHARDED = [
    ("local(lambda v: (lax.psum(v, 'x'), lax.pmax(v, 'y'), lax.pmin(v, ('x', 'y'))))(a)", "f32[4,8]"),
    ("local(lambda v: lax.all_gather(v, ('y', 'x'), axis=1, tiled=True))(a)", "f32[4,8]"),
    ("local(lambda v: lax.psum_scatter(v, ('y', 'x'), scatter_dimension=1, tiled=True))(a)", "f32[4,8]"),
    ("local(lambda v: lax.all_to_all(v, 'x', 1, 0, tiled=True))(a)", "f32[4,8]"),
    ("local(lambda v: lax.ppermute(v, 'y', [(0, 1)]) + lax.axis_index('x'))(a)", "s32[4,8]~9"),
    ("local(lambda v: lax.cond(lax.axis_index('x') == 0, lambda: lax.psum(v, 'y'), lambda: -v))(a)", "f32[4,8]"),
    ("local(lambda v: lax.fori_loop(0, lax.axis_index('y') * 2 + 1, lambda i, w: w * 2 + i, v))(a)", "f32[4,8]"),
    ("jax.shard_map(lambda v: lax.psum(v, 'y'), mesh=mesh, in_specs=P(('y', 'x')), out_specs=P('x'))(a)", "f32[8,3]"),
    (
        "jax.shard_map(lambda v: v.sum(1) - lax.psum(v[:, 0], 'y'), mesh=mesh, in_specs=P('y'), out_specs=P('y'), axis_names={'y'})(split(a))",
        "f32[4,8]",
    ),
    ("split(split(a) @ split(b)), jnp.argmax(split(a), 1), split(a).T", "f32[5,7] f32[7,3]"),
    ("split(jnp.roll(split(a), 3, 1)), jnp.sort(split(a), 0), split(a)[b]", "f32[6,8] s32[5]~5"),
]

# HLO for what JAX does not emit: (replicas, partitions, the entry's body). Every device gets its own `a`, an f32[4,2].
_ADD = "to_apply=add"
_MODES = (
    "replica_groups={{1,0}}",
    "replica_groups={}",
    "channel_id=1, replica_groups={{0},{1}}",
    "channel_id=1, replica_groups={{3,0},{1,2}}, use_global_device_ids=true",
)
HLO = [
    *((2, 2, f"r = f32[4,2] all-reduce(a), {mode}, {_ADD}") for mode in _MODES),
    *((2, 2, f"r = f32[4,4] all-gather(a), dimensions={{1}}, {mode}") for mode in _MODES),
    *((2, 2, f"r = f32[2,2] reduce-scatter(a), dimensions={{0}}, {mode}, {_ADD}") for mode in _MODES),
    (2, 2, "r = f32[16,2] all-gather(a), dimensions={0}, channel_id=1, replica_groups={{1,0}}"),
    (2, 2, "r = f32[4,2] all-to-all(a), dimensions={0}, replica_groups={{1,0}}"),
    (2, 2, "r = f32[4,2] all-to-all(a), dimensions={1}, channel_id=1, replica_groups={{1,0}}"),
    (2, 2, "r = f32[4,2] collective-permute(a), source_target_pairs={{0,1}}"),
    (2, 2, "r = f32[4,2] collective-permute(a), channel_id=1, source_target_pairs={{1,0}}"),
    (2, 2, "p = u32[] partition-id(); q = u32[] replica-id(); s = u32[] add(q, q); r = u32[] add(p, s)"),
    (1, 1, "r = f32[4,2] map(a, a), dimensions={0,1}, to_apply=add"),
    (1, 1, "i = s32[4,2] convert(a); j = s32[4,2] iota(), iota_dimension=0; r = s32[4,2] power(i, j)"),
    (
        1,
        1,
        "z = f32[] constant(0); v = f32[2] reduce(a, z), dimensions={0}, to_apply=add; w = f32[2] abs(v); r = f32[4,2] batch-norm-inference(a, v, w, v, w), epsilon=0.01, feature_index=1",
    ),
    (
        1,
        1,
        "v = f32[2] constant({2, 3}); r = (f32[4,2], f32[2], f32[2]) batch-norm-training(a, v, v), epsilon=0.01, feature_index=1",
    ),
    (
        1,
        1,
        "v = f32[2] constant({2, 3}); r = (f32[4,2], f32[2], f32[2]) batch-norm-grad(a, v, v, v, a), epsilon=0.01, feature_index=1",
    ),
    (
        1,
        1,
        "m = f32[2,2] constant({{4, 1}, {1, 3}}); c = f32[2,2] cholesky(m), lower=true; r = f32[4,2] triangular-solve(c, a), lower=true, transpose_a=TRANSPOSE",
    ),
    (
        1,
        1,
        "m = f32[2,2] constant({{4, 1}, {2, 3}}); t = f32[2,4] reshape(a); r = f32[2,4] triangular-solve(m, t), left_side=true, unit_diagonal=true, transpose_a=NO_TRANSPOSE",
    ),
]


def hlo_text(replicas, partitions, body):
    manual = ", sharding={manual}" * (partitions > 1)
    lines = "".join(f"  {line.strip()}{manual}\n" for line in f"a = f32[4,2] parameter(0); {body}".split(";"))
    return f"""HloModule case, replica_count={replicas}, num_partitions={partitions}
add {{
  x = f32[] parameter(0)
  y = f32[] parameter(1)
  ROOT z = f32[] add(x, y)
}}
ENTRY main {{
{lines}}}"""
