"""Compiles each faulty program, lints it, applies the help, and lints it again. Run it in an empty folder.

python -m tests.advice.trials [PROGRAM...]
"""

import json
import os
import sys
import traceback
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=16 --xla_backend_optimization_level=0"

import jax

from tests.advice.fixes import Fix
from tests.advice.programs import CASES, HAS_RESHARD, mesh_of
from tests.support import complete_report

SIZED_RULES = (
    *("large-replicated-tensor", "collective-in-loop", "involuntary-remat"),
    *("gather-compute-slice", "missed-donation", "large-constant", "stacked-invariant"),
)
CONFIG = "".join(f'[rules.{rule}]\nmin_bytes = "200 KiB"\n' for rule in SIZED_RULES)
CONFIG += "[rules.slow-compile]\nmin_folded_steps = 50_000\n"
SMALL_DEVICES = 'version = 1\nname = "small"\ndevice_memory = "16 MiB"\n[switch]\nchips = 4\nbandwidth = "450 GB/s"\n'


def findings_of(case, kind, help, folder):
    mesh = mesh_of(case.shape, kind)
    original = {name: getattr(jax.config, name) for name in case.settings}
    try:
        for name, value in case.settings.items():
            jax.config.update(name, value)
        lowered = case.program(mesh, Fix(help, mesh))
    finally:
        for name, value in original.items():
            jax.config.update(name, value)
    for host, program in enumerate(lowered if isinstance(lowered, list) else [lowered]):
        target = folder / f"host{host}" if "--hosts" in case.flags else folder
        try:
            program.compile({"xla_dump_to": str(target), "xla_dump_hlo_as_text": True, "xla_dump_hlo_as_proto": True})
        except jax.errors.JaxRuntimeError:
            if help:  # XLA may refuse the faulty program, and still dumps its input
                raise
    result = complete_report(folder, "--config", "low.toml", "--select", case.rules, "--jobs", "1", *case.flags)
    return result["findings"], result["skipped"]


def trial(name, kind):
    case, folder = CASES[name], Path(f"{name}-{kind}")
    before, _ = findings_of(case, kind, "", folder / "faulty")
    if not before:
        return {"error": "the faulty program has no finding"}
    after, skipped = findings_of(case, kind, before[0]["help"], folder / "fixed")
    return {"help": before[0]["help"], "left": [finding["message"] for finding in after], "skipped": skipped}


def main(names):
    Path("low.toml").write_text(CONFIG)
    Path("small.toml").write_text(SMALL_DEVICES)
    results = {}
    for name in names or CASES:
        for kind in CASES[name].kinds if HAS_RESHARD else ["auto"]:
            try:
                results[f"{name}-{kind}"] = trial(name, kind)
            except Exception:
                results[f"{name}-{kind}"] = {"error": traceback.format_exc()}
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
