import pytest

from hlolint.hlo.dimensions import reshape_groups


@pytest.mark.parametrize(
    ("old", "new", "groups"),
    [
        ((8, 12), (8, 3, 4), [([0], [0]), ([1], [1, 2])]),
        ((1, 2, 1, 3), (6, 1), [([1, 3], [0])]),
        ((4, 6, 5), (6, 4, 5), [([0, 1], [0, 1]), ([2], [2])]),
        ((0, 4), (2, 0), []),
        ((3, 4), (5,), []),
    ],
)
def test_a_reshape_falls_into_groups_of_equal_size(old, new, groups):
    assert reshape_groups(old, new) == groups
