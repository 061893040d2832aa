import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tests.support import only_finding, sample
from tests.support.lowering import array, lowered_findings

RULE = "pipeline-bubble"
MESH = AbstractMesh((4,), ("stage",))
RING = [(0, 1), (1, 2), (2, 3), (3, 0)]
IS_FIRST = (jnp.arange(4) == 0)[:, None, None]
ARRAY_SHIFTS = {
    "roll": lambda x, flight: jnp.where(IS_FIRST, x, jnp.roll(flight, 1, 0)),
    "set": lambda x, flight: jnp.roll(flight, 1, 0).at[0].set(x),
    "concatenate": lambda x, flight: jnp.concatenate([x[None], flight[:-1]]),
    "pad": lambda x, flight: jnp.where(IS_FIRST, x, jnp.pad(flight, ((1, 0), (0, 0), (0, 0)))[:-1]),
}


def stage(w, x):
    return x + jax.nn.gelu(x @ w[0]) @ w[1]


def on_each_device(function):
    return jax.shard_map(function, mesh=MESH, in_specs=(P("stage"), P()), out_specs=P("stage"), check_vma=False)


def mapped(shift, unroll=1):
    def run(w, xs):
        def tick(flight, t):
            flight = jax.vmap(stage)(w, shift(xs[t], flight))
            return flight, flight[-1]

        return lax.scan(tick, jnp.zeros((4, *xs.shape[1:]), xs.dtype), jnp.arange(len(xs) + 3), unroll=unroll)[1]

    return run


def permuted(feed, pairs=RING, unroll=1, rounds=1):
    def run(w, xs):
        def tick(received, t):
            y = stage(w[0], feed(lax.axis_index("stage") == 0, xs[t], received))
            return lax.ppermute(y, "stage", pairs), y

        def ticks(start, _):
            return lax.scan(tick, start, jnp.arange(len(xs) + 3), unroll=unroll)

        return ticks(xs[0], None)[1] if rounds == 1 else lax.scan(ticks, xs[0], length=rounds)[1]

    return on_each_device(run)


PIPELINES = {
    **{name: mapped(shift) for name, shift in ARRAY_SHIFTS.items()},
    "unrolled vmap": mapped(ARRAY_SHIFTS["roll"], unroll=True),
    "where": permuted(jnp.where),
    "cond": permuted(lambda first, x, received: lax.cond(first, lambda: x, lambda: received)),
    "open chain": permuted(lambda first, x, received: received + first * x, RING[:-1]),
    "unrolled ppermute": permuted(jnp.where, unroll=True),
    **{f"vmap, unroll={n}": mapped(ARRAY_SHIFTS["roll"], unroll=n) for n in (2, 3, 4, 5)},
    **{f"ppermute, unroll={n}": permuted(jnp.where, unroll=n) for n in (2, 3, 4, 5)},
}


@pytest.fixture
def lint_model(tmp_path):
    def run(model, microbatches=4):
        w = array(4, 2, 4096, 4096, sharding=NamedSharding(MESH, P("stage")))
        gradient = jax.grad(lambda w, xs: (model(w, xs) ** 2).sum())
        return lowered_findings(RULE, tmp_path, gradient, w, array(microbatches, 4096, 4096), devices=4)

    return run


@pytest.mark.parametrize("name", PIPELINES)
def test_each_spelling_has_its_ticks_counted(lint_model, name):
    (finding,) = lint_model(PIPELINES[name])
    assert (finding["severity"], finding["data"]) == ("warning", {"stages": 4, "ticks": 7, "microbatches": 4})


@pytest.mark.parametrize(("microbatches", "severities"), [(12, ["note"]), (32, [])])
def test_more_microbatches_lower_the_finding(lint_model, microbatches, severities):
    assert [finding["severity"] for finding in lint_model(PIPELINES["where"], microbatches)] == severities


def ring_of_blocks(w, xs):
    def step(carry, _):
        block, total = carry
        return (lax.ppermute(block, "stage", RING), total + jnp.where(block > 0, block @ w[0, 0], 0)), None

    return lax.scan(step, (xs[0], xs[1]), length=4)[0][1]


def ring_of_partial_sums(w, xs):
    def step(total, t):
        return lax.ppermute(total + xs[lax.axis_index("stage") - t] @ w[0, 0], "stage", RING), None

    return lax.scan(step, xs[0], jnp.arange(4))[0]


def shifted_tokens(w, xs):
    def layer(x, _):
        before = jnp.where(lax.axis_index("stage") == 0, 0, lax.ppermute(x, "stage", RING[:-1]))
        return x + stage(w[0], before), None

    return lax.scan(layer, xs[0], length=6)[0]


def window_of_frames(w, xs):
    def predict(frames, _):
        return jnp.concatenate([stage(w[0], frames.sum(0))[None], frames[:-1]]), None

    return lax.scan(predict, xs, length=6)[0]


@pytest.mark.parametrize(
    "model",
    [
        *map(on_each_device, (ring_of_blocks, ring_of_partial_sums, shifted_tokens)),
        window_of_frames,
        permuted(jnp.where, rounds=8),
    ],
    ids=["blocks", "partial sums", "tokens", "frames", "rounds"],
)
def test_other_shifts_in_a_loop_are_not_reported(lint_model, model):
    assert lint_model(model) == []


def test_a_real_dump_gets_the_number_of_microbatches_to_use():
    finding = only_finding(RULE, sample(RULE))
    assert "4 stages runs 5 ticks for 2 microbatches" in finding["message"]
    assert "into 32 microbatches, which leaves a bubble of 9%" in finding["help"]
