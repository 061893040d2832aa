from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.nn import dot_product_attention

from tests.support import only_finding, sample
from tests.support.lowering import array, lowered_findings

RULE = "materialized-attention"


def capped(q, k, v):
    scores = 50 * jnp.tanh(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 50)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def in_query_blocks(q, k, v):
    blocks = q.reshape(2, -1, 4096, 16, 128).swapaxes(0, 1)
    return lax.map(jax.checkpoint(lambda q: dot_product_attention(q, k, v)), blocks).swapaxes(0, 1)


def projected_in_blocks(q, k, v):
    blocks = q.reshape(2, -1, 4096, 16, 128).swapaxes(0, 1)
    return lax.map(lambda q: dot_product_attention(jnp.tanh(q @ k[0, :128, 0]), k, v), blocks).swapaxes(0, 1)


def for_each_example(q, k, v):
    return lax.map(lambda example: dot_product_attention(*example), (q, k, v))


def again_and_again(q, k, v):
    return lax.scan(lambda q, _: (dot_product_attention(q, k, v), None), q, length=3)[0]


def online(q, k, v):
    largest, mixed = jnp.zeros((2, 16, q.shape[1], 1), q.dtype), 0
    for keys, values in zip(jnp.split(k, 2, 1), jnp.split(v, 2, 1), strict=True):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, keys)
        before, largest = largest + scores[..., :1], jnp.maximum(largest + scores[..., :1], scores.max(-1)[..., None])
        mixed = mixed * jnp.exp(before - largest) + jnp.einsum("bhqk,bkhd->bhqd", jnp.exp(scores - largest), values)
    return mixed


@pytest.fixture
def lint_model(tmp_path):
    def run(attend, length=8192):
        def loss(w, x):
            q, k, v = ((x @ w[n]).reshape(2, length, 16, 128) for n in range(3))
            return (attend(q, k, v).reshape(x.shape) @ w[3]).sum()

        return lowered_findings(RULE, tmp_path, jax.grad(loss), array(4, 2048, 2048), array(2, length, 2048))

    return run


@pytest.mark.parametrize(
    ("attend", "keys"),
    [
        (partial(dot_product_attention, is_causal=True), 8192),
        (lambda q, k, v: dot_product_attention(q, k[:, :, :4], v[:, :, :4]), 8192),
        (lambda q, k, v: dot_product_attention(q, k[:, :4096], v[:, :4096]), 4096),
        (jax.vmap(jax.vmap(lambda q, k, v: jax.nn.softmax(q @ k.T) @ v, 1, 1)), 8192),
        (capped, 8192),
        (for_each_example, 8192),
        (again_and_again, 8192),
    ],
    ids=["causal", "grouped", "cross", "vmap", "capped", "mapped batch", "same keys"],
)
def test_each_spelling_is_one_warning(lint_model, attend, keys):
    (finding,) = lint_model(attend)
    assert (finding["severity"], finding["data"]["queries"], finding["data"]["keys"]) == ("warning", 8192, keys)


@pytest.mark.parametrize(
    "attend",
    [in_query_blocks, projected_in_blocks, online, lambda q, k, v: dot_product_attention(q, k[:, :77], v[:, :77])],
)
def test_blocks_and_few_keys_are_not_reported(lint_model, attend):
    assert lint_model(attend, 16384) == []


def test_a_short_sequence_is_a_note_at_most(lint_model):
    assert [finding["severity"] for finding in lint_model(dot_product_attention, 2048)] == ["note"]
    assert lint_model(dot_product_attention, 1024) == []


def test_a_contrastive_loss_is_no_attention(tmp_path):
    gradient = jax.grad(lambda a, b: jnp.trace(jax.nn.log_softmax(a @ b.T)))
    assert lowered_findings(RULE, tmp_path, gradient, array(32768, 512), array(32768, 512)) == []


def test_a_gpu_dump_gets_the_size_on_one_device_and_the_gpus_kernel():
    finding = only_finding(RULE, sample(RULE), "--topology", "dgx-h100")
    assert (finding["severity"], finding["data"]["bytes"]) == ("warning", 4 * 8192 * 8192 * 2)
    assert "cudnn" in finding["help"]
    assert "splash" not in finding["help"]
