from hlolint.graph import linked_devices


def test_pairs_link_devices_in_either_direction():
    assert linked_devices([(4, 1), (4, 3), (2, 0), (5, 5)], 7) == [[0, 2], [1, 3, 4], [5], [6]]
