"""A recurrent cell casts its f32 weight to bf16, so the scan saves that cast 128 times. Compiled with jax 0.12.2."""
import os

os.environ["XLA_FLAGS"] = "--xla_dump_to=xla_dump --xla_dump_hlo_as_text"
os.environ["JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX"] = ".*/"

import jax
import jax.numpy as jnp


def loss(w, h):
    def cell(h, _):
        return jnp.tanh(h @ w.astype(h.dtype)), None

    return jax.lax.scan(cell, h, length=128)[0].sum()


args = jax.ShapeDtypeStruct((4096, 4096), jnp.float32), jax.ShapeDtypeStruct((256, 4096), jnp.bfloat16)
jax.jit(jax.grad(loss)).lower(*args).compile()
