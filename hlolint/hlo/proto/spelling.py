"""Spells a proto's attributes as HLO text does, so that one grammar reads both."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from hlolint.hlo.attributes import INDEXING_KEYS
from hlolint.hlo.errors import HloError
from hlolint.hlo.proto.schema import HLO
from hlolint.hlo.proto.values import decode
from hlolint.hlo.shape import Shape
from hlolint.hlo.syntax import quote

_SHARDING_KINDS = {0: "replicated", 4: "manual", 5: "unknown", 6: "unreduced"}
_LISTS = ("dynamic_slice_sizes", "fft_length", "slice_sizes")
_NUMBERS = ("k", "delta", "num_carries", "epsilon", "convolution_kind", "all_reduce_id")
_WORDS = ("kind", "direction", "type", "order")
_ELIDED = ("sparsity_config", "block_scaling_config", "shuffle_mode")
_FLAGS = (
    "use_global_device_ids",
    "constrain_layout",
    "is_host_transfer",
    "is_stable",
    "custom_call_has_side_effect",
    "indices_are_sorted",
    "unique_indices",
    "is_reverse",
    "has_dynamic_root",
)
_ENUMS = {
    "fft": ("fft_type", ("FFT", "IFFT", "RFFT", "IRFFT")),
    "rng": ("distribution", ("rng_invalid", "rng_uniform", "rng_normal")),
    "rng-bit-generator": ("algorithm", ("rng_default", "rng_three_fry", "rng_philox")),
}
_TRANSPOSES = {1: "NO_TRANSPOSE", 2: "TRANSPOSE", 3: "ADJOINT"}


def _join(numbers: Iterable[object]) -> str:
    return ",".join(map(str, numbers))


def _braced(numbers: Iterable[object]) -> str:
    return "{" + _join(numbers) + "}"


def _iota(message: Any) -> str:
    transposed = list(message.transpose) != sorted(message.transpose)
    return f"[{_join(message.reshape)}]" + (f"T({_join(message.transpose)})" if transposed else "")


def _axis_name(axis: Any) -> str:
    return "'" + str(axis.name).replace("'", "") + "'"


def _mesh(mesh: Any) -> str:
    text = f"mesh[{_join(f'{_axis_name(axis)}={axis.size}' for axis in mesh.axes)}]"
    if mesh.iota.reshape:
        return f"{text}, device_ids=({_iota(mesh.iota)})"
    return f"{text}, device_ids=({_join(mesh.device_ids)})" if mesh.device_ids else text


def _axes(references: Any, mesh: Any) -> str:
    if any(not 0 <= reference.index < len(mesh.axes) for reference in references):
        raise HloError("an axis index is outside its mesh")
    return _braced(
        _axis_name(mesh.axes[r.index]) + (f":({r.part.first}){r.part.second}" if r.HasField("part") else "")
        for r in references
    )


@lru_cache(maxsize=1024)
def spell_sharding(data: bytes) -> str:
    return _sharding(HLO.parse("Sharding", data))


def _sharding(message: Any) -> str:
    if message.HasField("named"):  # its type reads as replicated
        return _named_sharding(message.named)
    if message.type == 2:
        return "{" + ", ".join(map(_sharding, message.elements)) + "}"
    if message.type == 1:
        return f"{{maximal device={_join(message.devices[:1]) or 0}}}"
    if message.type != 3:
        return _braced([_SHARDING_KINDS.get(message.type, "unknown")])
    devices = f"<={_iota(message)}" if message.reshape else _join(message.devices)
    subgroups = " last_tile_dim_replicate" if message.replicate_on_last else ""
    if message.last_tile_dims:
        subgroups = f" last_tile_dims={_braced(_SHARDING_KINDS.get(k, 'unknown') for k in message.last_tile_dims)}"
    return f"{{devices=[{_join(message.grid)}]{devices}{subgroups}}}"


def _named_sharding(named: Any) -> str:
    mesh = named.mesh
    if not mesh.axes and mesh.device_ids:
        return f"{{maximal device={mesh.device_ids[0]}}}"
    if not named.dimensions:
        for kind in ("manual", "unreduced"):
            references = getattr(named, kind)
            if mesh.axes and len(references) == len(mesh.axes) and not any(r.HasField("part") for r in references):
                return f"{{{_mesh(mesh)}, {kind}}}"
        if not named.manual and not named.unreduced:
            return f"{{{_mesh(mesh)}, replicated}}"
    parts = [_mesh(mesh), "[" + ", ".join(_axes(dimension.axes, mesh) for dimension in named.dimensions) + "]"]
    parts += [
        f"{k}={_axes(getattr(named, k), mesh)}" for k in ("replicated", "unreduced", "manual") if getattr(named, k)
    ]
    return "{" + ", ".join(parts) + "}"


def spell_dictionary(message: Any) -> str:
    entries = sorted((decode(entry.key), decode(entry.value)) for entry in message.entries)
    return _braced(f"{key}={quote(value)}" for key, value in entries)


@lru_cache(maxsize=1024)
def spell_frontend_attributes(data: bytes) -> str:
    return spell_dictionary(HLO.parse("Dictionary", data))


def spell_header(module: Any) -> Iterator[tuple[str, str]]:
    if module.HasField("schedule"):
        yield "is_scheduled", "true"
    if aliases := module.aliases.entries:
        entries = (f"{_braced(a.output_index)}: ({a.parameter}, {_braced(a.parameter_index)})" for a in aliases)
        yield "input_output_alias", _braced(entries)
    if donors := module.donors.entries:
        yield "buffer_donor", _braced(f"({donor.parameter}, {_braced(donor.index)})" for donor in donors)
    if module.assignment.partitions:
        yield "replica_count", str(module.assignment.replica_count)
        yield "num_partitions", str(module.assignment.partition_count)
    if module.frontend_attributes.entries:
        yield "frontend_attributes", spell_dictionary(module.frontend_attributes)


def _groups(message: Any) -> str | None:
    if message.HasField("mesh_groups"):
        mesh = message.mesh_groups.mesh
        return f"{_mesh(mesh)} {_axes(message.mesh_groups.axes, mesh)}"
    for iota in (message.iota_groups, message.device_list.iota):
        if iota.reshape:
            return f"[{iota.count},{iota.size}]<={_iota(iota)}"
    groups = message.device_list.groups or message.groups
    return _braced(_braced(group.ids) for group in groups) if groups else None


def _window(dimensions: Any) -> str:
    fields = {"size": [d.size for d in dimensions]}
    for key, default in (("stride", 1), ("pad", "0_0"), ("lhs_dilate", 1), ("rhs_dilate", 1), ("rhs_reversal", 0)):
        column = [f"{d.low}_{d.high}" if key == "pad" else getattr(d, key) for d in dimensions]
        if any(entry != default for entry in column):
            fields[key] = column
    return "{" + " ".join(f"{key}={'x'.join(map(str, column))}" for key, column in fields.items()) + "}"


def _dim_labels(numbers: Any) -> str:
    def labels(letters: dict[int, str], spatial: Any) -> str:
        letters.update({axis: str(position) for position, axis in enumerate(spatial)})
        return "".join(letters.get(axis, "?") for axis in range(min(max(letters) + 1, 64)))

    lhs = labels({numbers.input_batch: "b", numbers.input_feature: "f"}, numbers.input_spatial)
    rhs = labels({numbers.kernel_input: "i", numbers.kernel_output: "o"}, numbers.kernel_spatial)
    out = labels({numbers.output_batch: "b", numbers.output_feature: "f"}, numbers.output_spatial)
    return f"{lhs}_{rhs}->{out}"


def spell_permuted_slices(sizes: Iterable[int], offsets: Shape) -> str:
    """A proto has the sizes of an in-place permute's slices in one list. Each innermost tuple of offsets is a slice."""
    remaining = iter(sizes)

    def slices(shape: Shape) -> list[str]:
        if any(element.is_tuple for element in shape.elements):
            return [spelled for element in shape.elements for spelled in slices(element)]
        return [_braced(islice(remaining, len(shape.leaves)))]

    return _braced(spelled for spelled in slices(offsets) if spelled != "{}")


def spell_attributes(opcode: str, message: Any) -> Iterator[tuple[str, str]]:
    """Those of the `Instruction` message. Its `Head` has the rest."""
    present = {field.name: value for field, value in message.ListFields()}
    if groups := _groups(message) if present.keys() & {"groups", "device_list", "iota_groups", "mesh_groups"} else None:
        yield "replica_groups", groups
    if "pairs" in present:
        yield "source_target_pairs", _braced(_braced([pair.first, pair.second]) for pair in message.pairs)
    if opcode == "iota":
        yield "iota_dimension", _join(message.dimensions)
    elif opcode == "reshape" and "dimensions" in present:
        yield "inferred_dimension", _join(message.dimensions)
    elif "dimensions" in present or opcode in ("broadcast", "reduce"):
        yield "dimensions", _braced(message.dimensions)
    for key, value in present.items():
        if key in _LISTS:
            yield key, _braced(value)
        elif key in _NUMBERS or key in _WORDS or (key.endswith("_group_count") and value != 1):
            yield key, str(value)
        elif key in _FLAGS:
            yield key, "true"
        elif key in _ELIDED:
            yield key, "{...}"
        elif key == "async_execution_thread":
            yield key, quote(value)
    yield from _spell_structured(opcode, message, present)


def _spell_structured(opcode: str, message: Any, present: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "window" in present and message.window.dimensions:
        yield "window", _window(message.window.dimensions)
    if "convolution" in present:
        yield "dim_labels", _dim_labels(message.convolution)
    if opcode == "slice":
        bounds = (f"[{d.first}:{d.second}" + ("]" if d.third == 1 else f":{d.third}]") for d in message.slice)
        yield "slice", "{" + ", ".join(bounds) + "}"
    if "padding" in present:
        dimensions = message.padding.dimensions
        yield "padding", "x".join(f"{d.first}_{d.second}" + (f"_{d.third}" if d.third else "") for d in dimensions)
    if "dot" in present or "ragged_dot" in present:
        for numbers in (message.dot, message.ragged_dot.dot, message.ragged_dot):
            yield from ((field.name, _braced(value[:])) for field, value in numbers.ListFields() if field.name != "dot")
    if opcode in INDEXING_KEYS:
        numbers = getattr(message, opcode)
        lists = (numbers.window, numbers.collapsed, numbers.index_map, numbers.operand_batch, numbers.index_batch)
        yield from zip(INDEXING_KEYS[opcode].split(), map(_braced, lists), strict=True)
        yield "index_vector_dim", str(numbers.index_vector_dim)
    elif opcode in _ENUMS:
        key, names = _ENUMS[opcode]
        number = getattr(message, key)
        yield key, names[number] if 0 <= number < len(names) else str(number)
    elif opcode == "reduce-precision":
        yield from ((key, str(getattr(message, key))) for key in ("exponent_bits", "mantissa_bits"))
    elif opcode.startswith("batch-norm"):
        yield "feature_index", str(message.feature_index)
    elif opcode == "topk":
        yield "largest", str(message.largest).lower()
    elif opcode == "scan" and message.is_associative:
        yield "is_associative", str(message.is_associative == 1).lower()
    elif opcode in ("cholesky", "triangular-solve"):
        for field, value in (*message.cholesky.ListFields(), *message.solve.ListFields()):
            yield field.name, "true" if value is True else _TRANSPOSES.get(value, str(value))
