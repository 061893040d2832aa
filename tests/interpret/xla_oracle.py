"""Runs the cases in real XLA and pickles what it gave. It has a process of its own, since jax starts threads."""

import os
import pickle
import re
import sys
import traceback

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"

import jax
import numpy as np
import xla_cases
from jax._src.lib import xla_client as xla
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_enable_x64", True)
MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
BOTH = PartitionSpec("x", "y")
SCOPE = {
    "jax": jax,
    "jnp": jax.numpy,
    "lax": jax.lax,
    "np": np,
    "mesh": MESH,
    "P": PartitionSpec,
    "split": lambda x: jax.lax.with_sharding_constraint(x, NamedSharding(MESH, BOTH)),
    "local": lambda f: jax.shard_map(f, mesh=MESH, in_specs=BOTH, out_specs=BOTH, check_vma=False),
}
KINDS = {"f": "float", "bf": "bfloat", "s": "int", "u": "uint", "c": "complex", "pred": "bool"}


def make_arguments(spelling):
    rng, arguments = np.random.default_rng(1), []
    for kind, bits, dims, reach in re.findall(r"([a-z]+)(\d*)\[([\d,]*)\](?:~(\d+))?", spelling):
        shape = tuple(int(size) for size in dims.split(",") if size)
        values = rng.integers(-int(reach), int(reach) + 1, shape) if reach else rng.normal(0, 1.5, shape)
        values = values > 0 if kind == "pred" else values + 1j * rng.normal(size=shape) if kind == "c" else values
        arguments.append(np.asarray(values).astype(jax.numpy.dtype(KINDS[kind] + bits)))
    return arguments


def run_jax(expression, spelling, devices):
    arguments = make_arguments(spelling)
    function = eval(f"lambda {', '.join('abc'[: len(arguments)])}: ({expression})", SCOPE)
    everywhere = NamedSharding(MESH, PartitionSpec())
    shardings = {"in_shardings": everywhere, "out_shardings": everywhere} if devices > 1 else {}
    lowered = jax.jit(function, keep_unused=True, **shardings).lower(*arguments)
    compiled = lowered.compile()
    return {
        "before": lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
        "after": compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto(),
        "grid": (1, devices),
        "inputs": [x[None] for x in arguments],
        "outputs": [np.asarray(x)[None] for x in jax.tree.leaves(compiled(*arguments))],
    }


def run_hlo(replicas, partitions, body):
    text, devices = xla_cases.hlo_text(replicas, partitions, body), jax.devices()[: replicas * partitions]
    proto = getattr(xla, "hlo", xla._xla).hlo_module_from_text(text).as_serialized_hlo_module_proto()
    options = xla.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    options.executable_build_options.use_spmd_partitioning = partitions > 1
    options.device_assignment = xla.DeviceAssignment.create(np.arange(len(devices)).reshape(replicas, partitions))
    code = xla._xla.mlir.xla_computation_to_mlir_module(xla.XlaComputation(proto))
    executable = devices[0].client.compile_and_load(code, xla.DeviceList(tuple(devices)), options)
    [rows] = make_arguments(f"f32[{len(devices)},4,2]~30")
    everywhere = NamedSharding(Mesh(np.array(devices), "all"), PartitionSpec())
    argument = jax.make_array_from_single_device_arrays((4, 2), everywhere, list(map(jax.device_put, rows, devices)))
    outputs = executable.execute_sharded([argument]).disassemble_into_single_device_arrays()
    return {
        "before": proto,
        "after": executable.hlo_modules()[0].as_serialized_hlo_module_proto(),
        "grid": (replicas, partitions),
        "inputs": [rows],
        "outputs": [np.stack([np.asarray(part) for part in output]) for output in outputs],
    }


def main():
    jobs = [(case, run_jax, 1) for case in xla_cases.ONE_DEVICE] + [(case, run_jax, 4) for case in xla_cases.SHARDED]
    results = {}
    for case, run, *rest in [*jobs, *((case, run_hlo) for case in xla_cases.HLO)]:
        try:
            results[case] = run(*case, *rest)
        except Exception:
            results[case] = traceback.format_exc()
    with open(sys.argv[1], "wb") as stream:
        pickle.dump(results, stream)


if __name__ == "__main__":
    main()
