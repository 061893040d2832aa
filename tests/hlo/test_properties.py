"""What is printed reads back as itself, and symbolic device lists agree with numpy."""

from math import prod

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hlolint.hlo import DeviceGroups, DeviceOrder, HloError, Shape
from hlolint.hlo.groups import parse_groups, resolve_groups
from hlolint.hlo.shape import Layout, parse_shape, tuple_of
from hlolint.hlo.sharding_text import parse_sharding
from hlolint.hlo.syntax import attribute_spans, quote, read_attributes, unquote


def join(numbers):
    return ",".join(map(str, numbers))


@st.composite
def arrays(draw):
    dims = tuple(draw(st.lists(st.integers(1, 99), max_size=4)))
    tiles = draw(st.sampled_from([(), ((8, 128),), ((8, 128), (2, 1))]))
    layout = Layout(
        tuple(draw(st.permutations(range(len(dims))))), tiles, draw(st.sampled_from([0, 4])), draw(st.integers(0, 2))
    )
    dynamic = tuple(axis for axis in range(len(dims)) if draw(st.booleans()))
    return Shape(draw(st.sampled_from(["pred", "s4", "bf16", "f8e4m3fn", "c128"])), dims, layout, dynamic=dynamic)


shapes = st.recursive(
    arrays(), lambda inner: st.lists(inner, max_size=3).map(lambda parts: tuple_of(tuple(parts))), max_leaves=8
)


@st.composite
def iotas(draw):
    """(dims, transposition, the ids as numpy lays them out)."""
    dims = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    order = draw(st.permutations(range(len(dims))))
    return dims, order, np.arange(prod(dims)).reshape(dims).transpose(order).ravel()


@st.composite
def meshes(draw):
    """(its text, its devices as an array)."""
    dims, order, ids = draw(iotas())
    shape = draw(st.permutations(dims))
    spelling = draw(st.sampled_from(["plain", "iota", "listed"]))
    if spelling == "listed":
        ids = np.array(draw(st.permutations(range(len(ids)))))
    suffix = {
        "plain": "",
        "iota": f", device_ids=([{join(dims)}]T({join(order)}))",
        "listed": f", device_ids=({join(ids)})",
    }
    axes = join(f"'a{axis}'={size}" for axis, size in enumerate(shape))
    return f"mesh[{axes}]{suffix[spelling]}", (np.arange(len(ids)) if spelling == "plain" else ids).reshape(shape)


def divisors(count):
    return st.sampled_from([size for size in range(1, count + 1) if count % size == 0])


def named(axes):
    return "{" + join(f"'a{axis}'" for axis in axes) + "}"


@given(shapes)
def test_shape_reads_back(shape):
    read = parse_shape(shape.spell(layout=True))
    assert [(a.element_type, a.dims, a.layout, a.dynamic) for a in read.leaves] == [
        (a.element_type, a.dims, a.layout, a.dynamic) for a in shape.leaves
    ]
    assert [index for index, _ in read.indexed_leaves()] == [index for index, _ in shape.indexed_leaves()]


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_string_reads_back(text):
    assert unquote(read_attributes(f", a={quote(text)}, b=1")["a"]) == text


PIECES = [
    ", a=",
    ", b=",
    ", literal=",
    "x",
    "1",
    " ",
    ",",
    "=",
    *'{}[]()"',
    '\\"',
    "\\\\",
    "/*}*/",
    '"s"',
    "{y}",
    "mesh[]",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example('"ends in a backslash\\\\", b="x"')
@example("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'a'}, b=1")
@example("{{{{deep}}}}, b={/*}*/}")
def test_one_pass_reads_attributes_as_the_grammar_does(value):
    text = f", k={value}"
    try:
        expected = {key: text[start:end] for key, _, start, end in attribute_spans(text, 0)[0]}
    except HloError:
        with pytest.raises(HloError):
            read_attributes(text)
    else:
        assert read_attributes(text) == expected


@given(iotas(), st.data())
def test_iota_groups_match_numpy_and_their_explicit_spelling(iota, data):
    dims, order, ids = iota
    size = data.draw(divisors(len(ids)))
    expected = ids.reshape(-1, size).tolist()
    groups = parse_groups(f"[{len(expected)},{size}]<=[{join(dims)}]T({join(order)})")
    assert [list(group) for group in groups.members] == expected
    assert groups == parse_groups("{" + join("{" + join(group) + "}" for group in expected) + "}")


@given(iotas())
def test_explicit_list_is_recognized_as_an_iota(iota):
    dims, order, ids = iota
    assert DeviceOrder(ids=ids.tolist()).factors == DeviceOrder.iota(dims, order).factors


@given(meshes(), st.data())
def test_mesh_groups_match_numpy(mesh, data):
    text, devices = mesh
    inside = data.draw(st.lists(st.sampled_from(range(devices.ndim)), unique=True))
    outside = [axis for axis in range(devices.ndim) if axis not in inside]
    expected = devices.transpose([*outside, *inside]).reshape(-1, prod(devices.shape[axis] for axis in inside))
    assert [list(group) for group in parse_groups(f"{text} {named(inside)}").members] == expected.tolist()


@given(iotas(), st.data())
def test_tiled_sharding_matches_numpy(iota, data):
    dims, order, ids = iota
    grid = ids.reshape(data.draw(divisors(len(ids))), -1)
    for devices in (f"<=[{join(dims)}]T({join(order)})", join(ids)):
        sharding = parse_sharding(f"{{devices=[{join(grid.shape)}]{devices} last_tile_dim_replicate}}")
        assert sharding.tiles == grid.shape[:1]
        assert sharding.tile_of == {device: index for index, device in np.ndenumerate(grid)}


@given(meshes(), st.data())
def test_named_sharding_matches_numpy(mesh, data):
    text, devices = mesh
    used = data.draw(st.lists(st.sampled_from(range(devices.ndim)), unique=True))
    cut = data.draw(st.integers(0, len(used)))
    sharding = parse_sharding(f"{{{text}, [{named(used[:cut])}, {named(used[cut:])}]}}")
    tiles = [prod(devices.shape[axis] for axis in axes) for axes in (used[:cut], used[cut:])]
    grid = devices.transpose([*used, *(a for a in range(devices.ndim) if a not in used)]).reshape(*tiles, -1)
    assert {device: tile[:2] for device, tile in sharding.tile_of.items()} == {
        d: index[:2] for index, d in np.ndenumerate(grid)
    }


@given(st.integers(1, 4), st.integers(1, 4), st.data())
def test_group_modes_match_their_definition(replicas, partitions, data):
    grid = np.arange(replicas * partitions).reshape(replicas, partitions)
    counts = {
        "cross-replica": replicas,
        "cross-partition": partitions,
        "cross-replica-and-partition": replicas,
        "flattened": grid.size,
    }
    mode = data.draw(st.sampled_from(list(counts)))
    listed = np.array(data.draw(st.permutations(range(counts[mode])))).reshape(-1, data.draw(divisors(counts[mode])))
    expected = {
        "cross-replica": lambda: [grid[group, p] for group in listed for p in range(partitions)],
        "cross-partition": lambda: [grid[r, group] for group in listed for r in range(replicas)],
        "cross-replica-and-partition": lambda: [grid[group].ravel() for group in listed],
        "flattened": lambda: listed,
    }[mode]()
    resolved = resolve_groups(DeviceGroups.of(listed.tolist()), mode, replicas, partitions)
    assert sorted(resolved.members) == sorted(tuple(group) for group in expected)
