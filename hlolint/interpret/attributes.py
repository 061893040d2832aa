"""The attributes that the interpreter knows on each op. Any other could change the result, so the op is not run."""

from functools import cache

from hlolint.hlo import Instruction
from hlolint.hlo.attributes import parse_fields
from hlolint.interpret.errors import CannotRun

_ON_ANY_OP = """async_execution_thread backend_config control-predecessors frontend_attributes metadata origin
    output_to_operand_aliasing result_accuracy sharding statistics"""
_GROUPS = "channel_id constrain_layout replica_groups use_global_device_ids"
_PRODUCT = "algorithm operand_precision"
_DOT = f"{_PRODUCT} lhs_batch_dims lhs_contracting_dims rhs_batch_dims rhs_contracting_dims"
_CONVOLUTION = f"{_PRODUCT} batch_group_count dim_labels feature_group_count window"
_INDEXING = "index_vector_dim indices_are_sorted"
# Each is read by the op's function, or has no effect on the result. A start has the row of its op.
_BY_OPCODE = {
    "all-gather": f"{_GROUPS} dimensions",
    "all-reduce": f"{_GROUPS} to_apply",
    "all-to-all": f"{_GROUPS} dimensions",
    "async": "calls",
    "async-done": "calls",
    "async-update": "calls",
    "batch-norm-grad": "epsilon feature_index",
    "batch-norm-inference": "epsilon feature_index",
    "batch-norm-training": "epsilon feature_index",
    "broadcast": "dimensions",
    "call": "is_composite to_apply",
    "cholesky": "lower",
    "collective-broadcast": f"{_GROUPS} has_dynamic_root",
    "collective-permute": "channel_id slice_sizes source_target_pairs",
    "compare": "direction order type",
    "concatenate": "dimensions",
    "conditional": "branch_computations false_computation true_computation",
    "convolution": _CONVOLUTION,
    "copy": "cross_program_prefetch_index",
    "custom-call": f"""{_CONVOLUTION} api_version called_computations constrain_layout custom_call_has_side_effect
        custom_call_target literal operand_layout_constraints padding_type schedule to_apply""",
    "domain": "domain",
    "dot": _DOT,
    "dynamic-slice": "dynamic_slice_sizes",
    "fft": "fft_length fft_type",
    "fusion": "calls kind",
    "gather": f"""{_INDEXING} collapsed_slice_dims offset_dims operand_batching_dims slice_sizes start_index_map
        start_indices_batching_dims""",
    "get-dimension-size": "dimensions",
    "get-tuple-element": "index",
    "iota": "iota_dimension",
    "map": "dimensions to_apply",
    "pad": "padding",
    "parameter": "parameter_replication",
    "ragged-all-to-all": _GROUPS,
    "reduce": "dimensions to_apply",
    "reduce-precision": "exponent_bits mantissa_bits",
    "reduce-scatter": f"{_GROUPS} dimensions to_apply",
    "reduce-window": "to_apply window",
    "reshape": "inferred_dimension",
    "reverse": "dimensions",
    "rng": "distribution",
    "rng-bit-generator": "algorithm",
    "rng-get-and-update-state": "delta",
    "scan": "dimensions is_associative is_reverse num_carries to_apply",
    "scatter": f"""{_INDEXING} input_batching_dims inserted_window_dims scatter_dims_to_operand_dims
        scatter_indices_batching_dims to_apply unique_indices update_window_dims""",
    "select-and-scatter": "scatter select window",
    "slice": "slice",
    "sort": "dimensions is_stable to_apply",
    "topk": "is_stable k largest",
    "transpose": "dimensions",
    "triangular-solve": "left_side lower transpose_a unit_diagonal",
    "while": "body condition",
}
_WINDOW_FIELDS = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal")
# Where a new value would otherwise be taken for the default.
_CHOICES = {
    ("compare", "order"): ("PARTIAL", "TOTAL"),
    ("compare", "type"): ("FLOAT", "SIGNED", "TOTALORDER", "UNSIGNED"),
    ("rng", "distribution"): ("rng_normal", "rng_uniform"),
    ("rng-bit-generator", "algorithm"): ("rng_default", "rng_philox", "rng_three_fry"),
    ("triangular-solve", "transpose_a"): ("ADJOINT", "NO_TRANSPOSE", "TRANSPOSE"),
}
_WITH_KNOWN_VALUES = frozenset(("window", *(key for _, key in _CHOICES)))


@cache
def _known(opcode: str) -> frozenset[str]:
    return frozenset(f"{_ON_ANY_OP} {_BY_OPCODE.get(opcode.removesuffix('-start'), '')}".split())


def first_unknown_attribute(instruction: Instruction) -> str | None:
    known, attributes = _known(instruction.opcode), instruction.attributes
    is_plain = known.issuperset(attributes) and _WITH_KNOWN_VALUES.isdisjoint(attributes)
    for key, value in () if is_plain else attributes.items():
        if key not in known:
            return f"the attribute `{key[:60]}`"
        if (choices := _CHOICES.get((instruction.opcode, key))) and value not in choices:
            return f"`{key}={value[:60]}`"
        for field in parse_fields(value) if key == "window" else ():
            if field not in _WINDOW_FIELDS:
                return f"the window's `{field[:60]}`"
    fields = instruction.unknown_fields
    return f"the proto field {fields[0]}" if fields else None


def check_attributes(instruction: Instruction) -> None:
    if unknown := first_unknown_attribute(instruction):
        raise CannotRun(
            f"the interpreter does not know {unknown} on `{instruction.target or instruction.opcode}`",
            detail=f"`{instruction.name}`",
        )
