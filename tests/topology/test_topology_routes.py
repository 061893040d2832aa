import random
from itertools import pairwise, permutations

import pytest
from pytest import approx

from hlolint.topology import load_topology
from hlolint.topology.rings import ring_gap
from hlolint.topology.routes import group_load, pair_load, strided_groups, strided_load


def gather(spec, groups):
    return group_load(load_topology(spec), groups, all_to_all=False)


def test_groups_share_a_nodes_uplink():
    across = gather("dgx-h100:8", [range(first, 64, 8) for first in range(8)])
    inside = gather("dgx-h100:8", [range(first, first + 8) for first in range(0, 64, 8)])
    assert (across.network_bytes, across.seconds * 400e9) == approx((7, 7))
    assert (inside.network_bytes, inside.seconds * 450e9) == approx((0, 7 / 8))
    assert (across.slowest.name, inside.slowest.name) == ("InfiniBand", "NVLink")


def test_all_to_all_sends_every_remote_piece():
    load = group_load(load_topology("dgx-h100:2"), [range(16)], all_to_all=True)
    assert load.network_bytes == approx(8 * 8 / 16)


def test_an_open_line_takes_twice_as_long_as_a_ring():
    ring, line = gather("v5e:16x16", [range(16)]), gather("v5e:16x16", [range(8)])
    assert ring.seconds * 45e9 == approx(15 / 16 / 2)
    assert line.seconds * 45e9 == approx(7 / 8)


def test_strided_groups_share_torus_links():
    load = gather("v5e:16x16", [range(first, 16, 4) for first in range(4)])
    assert (load.hops, load.hop_bytes) == approx((4, 16 * (3 / 4) * 4))
    assert load.seconds * 45e9 == approx(4 * (3 / 4) / 2)


def test_cube_mesh_rings_stay_on_nvlink_where_they_can():
    assert gather("dgx-v100", [range(8)]).slow_bytes == 0
    assert gather("dgx-v100", [(0, 1, 4, 5), (2, 3, 6, 7)]).slow_bytes == 0
    assert gather("dgx-v100", [(0, 5)]).slow_bytes == approx(1)


def test_pairs():
    load = pair_load(load_topology("dgx-h100:2"), [(d, (d + 1) % 16) for d in range(16)])
    assert (load.network_bytes, load.seconds * 50e9) == approx((1, 1))
    assert pair_load(load_topology("v5e:4x4"), [(0, 15), (3, 3)]).hops == 6


@pytest.mark.parametrize(
    "spec", ["dgx-h100:6", "gb200-nvl72:2", "v5e:4x6:2", "tpu7x:2x2x2:3", "v5e:3x16", "tpu7x:4x2x3", "v5e:3x3:6"]
)
def test_the_symbolic_path_agrees_with_listed_groups(spec):
    topology, chance = load_topology(spec), random.Random(1)
    for _ in range(30):
        factors, count = [], 1
        for size in chance.sample([2, 2, 3, 4], 4):
            factors += [(size, count)] if chance.random() < 0.5 else []
            count *= size
        groups, exchange = strided_groups(tuple(factors), count), chance.random() < 0.5
        assert sorted(device for group in groups for device in group) == list(range(count))
        symbolic = strided_load(topology, tuple(factors), count, all_to_all=exchange)
        listed = group_load(topology, groups, all_to_all=exchange)
        assert symbolic[:4] == approx(listed[:4])
        assert symbolic.slowest == listed.slowest
        assert symbolic.seconds * 1e9 == approx(listed.seconds * 1e9)


def test_open_arc_of_split_chips_names_the_missing_link():
    inf2 = load_topology("inf2.48xlarge")
    assert ring_gap(inf2, range(0, 16, 2)).missing == (7, 0)
    assert not ring_gap(inf2, [0, 8]).connected
    for group in (range(16), range(0, 24, 2), [0, 2], [23, 0], [5]):
        assert ring_gap(inf2, group) is None


@pytest.mark.parametrize(
    ("spec", "works", "fails"),
    [("trn2.48xlarge", (4, 16), (8, 32)), ("trn2.48xlarge-lnc1", (4, 8, 32), (16, 64))],
)
def test_ring_predicate_matches_the_layouts_that_aws_lists(spec, works, fails):
    topology = load_topology(spec)
    for size in works + fails:
        groups = [range(size), range(0, topology.device_count, size)]
        assert (not any(ring_gap(topology, group) for group in groups)) == (size in works)


@pytest.mark.parametrize("spec", ["inf2.24xlarge", "trn1.32xlarge"])
def test_ring_predicate_matches_trying_every_order(spec):
    topology, chance = load_topology(spec), random.Random(2)

    def joined(a, b):
        return a // 2 == b // 2 or topology.fabric.linked(a // 2, b // 2)

    for _ in range(150):
        first, *rest = chance.sample(range(12), chance.randint(2, 7))
        orders = ([first, *order, first] for order in permutations(rest))
        has_ring = any(all(joined(*pair) for pair in pairwise(order)) for order in orders)
        assert (ring_gap(topology, [first, *rest]) is None) == has_ring
