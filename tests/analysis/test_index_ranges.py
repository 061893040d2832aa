import pytest

from hlolint.analysis.index_ranges import IndexRange, index_ranges, starts_at_edges
from hlolint.hlo.text import parse_module

GATHER = "f32[3,4] gather(a, rows), offset_dims={1}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}"


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("f32[2,4] dynamic-slice(a, i, i), dynamic_slice_sizes={2,4}", [(1, (8, 2)), (2, (4, 4))]),
        ("f32[8,4] dynamic-update-slice(a, piece, i, i)", [(2, (8, 3)), (3, (4, 4))]),
        (GATHER + ", collapsed_slice_dims={0}", [(1, (8, 1))]),
        (GATHER + ", collapsed_slice_dims={}", []),
        ("f32[8,4] add(a, a)", []),
    ],
)
def test_each_index_is_paired_with_the_dimension_that_it_leads_into(op, expected):
    module = parse_module(f"""
        HloModule m
        ENTRY main {{
          a = f32[8,4] parameter(0)
          piece = f32[3,4] parameter(1)
          i = s32[] parameter(2)
          rows = s32[3,1] parameter(3)
          ROOT result = {op}
        }}""")
    assert index_ranges(module.entry.root) == expected


def test_edges_lie_at_the_ends_and_around_the_border_of_two_shards():
    assert sorted(starts_at_edges([IndexRange(100, 3)], 97, partitions=2)) == [0, 47, 48, 49, 50, 51, 97]
