import json

import pytest

from hlolint.topology import TopologyError, load_topology
from hlolint.topology.fabrics import Grid, Switch
from tests.support import ROOT


@pytest.fixture
def load(tmp_path):
    def load(text, name="machine.txt", suffix=""):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_topology(f"{path}{suffix}")

    return load


def matrix(cell, gpus=4, gap="\t"):
    names = [f"GPU{gpu}" for gpu in range(gpus)]
    lines = [gap + "\x1b[4m" + gap.join([*names, "NIC0", "CPU Affinity", "GPU NUMA ID\x1b[0m"])]
    for a, name in enumerate(names):
        cells = [" X " if a == b else cell(a, b) for b in range(gpus)]
        lines.append(gap.join([name, *cells, "PXB", "0-31", "", "N/A"]))
    lines.append(gap.join(["NIC0", *["PXB"] * gpus, " X "]))
    return "\n".join([*lines, "", "Legend:", "  X = Self", "NIC Legend:", "  NIC0: mlx5_0", ""])


def two_sockets(a, b):
    return "PIX" if a // 2 == b // 2 else "SYS"


def neuron_table(chips, instance="inf2.24xlarge"):
    rule = "+--------+--------+--------+-----------+"
    rows = [f"| {c} | 2 | 32 GB | {(c - 1) % 6}, {(c + 1) % 6} |\n|  |  |  |  |" for c in chips]
    titles = ["| NEURON | NEURON | NEURON | CONNECTED |", "| DEVICE | CORES | MEMORY | DEVICES |"]
    return "\n".join([f"instance-type: {instance}", rule, *titles, rule, *rows, rule])


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text,
        lambda text: text.expandtabs(),
        lambda text: text.replace("\t", "\xa0 "),
        lambda text: text.replace("\x1b", ""),
        lambda text: text.replace("\x1b", "^["),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: "\ufeff$ nvidia-smi topo -m\n" + text,
    ],
)
def test_nvidia_matrix_however_it_was_pasted(load, paste):
    fabric = load(paste(matrix(two_sockets))).fabric
    assert {island.chips for island in fabric.islands} == {frozenset({0, 1}), frozenset({2, 3})}
    assert not any(hop.link.slow for hop in fabric.route(0, 1))
    assert any(hop.link.slow for hop in fabric.route(1, 2))


def test_nvswitch_is_told_from_direct_links(load):
    switched = load(matrix(lambda a, b: "NV18", gpus=8), suffix=":4")
    assert isinstance(switched.fabric, Switch)
    assert (switched.device_count, switched.fabric.link.bandwidth) == (32, 450e9)
    assert switched.network.bandwidth is None
    assert len(load(matrix(lambda a, b: "NV6")).fabric.direct) == 6


def test_neuron_table_takes_speeds_from_the_preset(load):
    topology = load(neuron_table(range(6)))
    assert topology.fabric == load_topology("inf2.24xlarge").fabric
    assert (topology.device_count, topology.device_memory) == (12, 16 * 2**30)


def test_neuron_container_sees_an_open_line(load):
    topology = load(neuron_table([2, 3, 4]))
    assert isinstance(topology.fabric, Grid)
    assert (topology.fabric.shape, topology.fabric.wrap) == ((3,), (False,))
    assert topology.needs_ring


def test_neuron_json_never_keeps_command_lines(load):
    torus = load_topology("trn1.32xlarge").fabric
    entries = [
        {
            "neuron_device": chip,
            "connected_to": [other for other in range(16) if torus.linked(chip, other)],
            "nc_count": 2,
            "memory_size": 2**35,
            "neuron_processes": [{"command": "train --token hunter2"}],
        }
        for chip in range(16)
    ]
    topology = load("$ neuron-ls -j\n" + json.dumps(entries, indent=1) + "\n$ ")
    assert (topology.device_count, topology.fabric) == (32, torus)
    assert "hunter2" not in repr(topology)


SWITCH = 'version = 1\n[switch]\nchips = 4\nbandwidth = "50 GB/s"\n'
WIRING = "version = 1\n[wiring]\nchips = 4\n[[wiring.links]]\npairs = [[0, 1], [1, 2], [2, 3]]\n"


def test_toml(load):
    text = f'nodes = 3\ndevice_memory = "24 GB"\n{SWITCH}[network]\nbandwidth = "100 Gb/s"'
    topology = load(text, "lab.toml")
    assert topology.name.endswith("lab.toml")
    assert (topology.device_count, topology.device_memory) == (12, 24e9)
    assert topology.network.bandwidth == 12.5e9
    assert len(load(WIRING).fabric.route(0, 3)) == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", "", "`version = 1` is missing"),
        ("a.toml", "version = 2", "this hlolint reads 1"),
        ("a.toml", "version = ", "not valid TOML"),
        ("a.toml", "version = 1", "exactly one of"),
        ("a.toml", SWITCH.replace("chips", "chip"), "`switch.chip`.*did you mean `chips`"),
        ("a.toml", SWITCH.replace("4", "true"), "must be a whole number"),
        ("a.toml", SWITCH.replace('"50 GB/s"', "50"), "read like"),
        ("a.toml", "nodes = 2\n" + SWITCH, "need a .network. table"),
        ("a.toml", WIRING.replace("[2, 3]", "[2, 4]"), "chips run from 0 to 3"),
        ("a.toml", WIRING.replace("[1, 2], ", ""), "do not join chip 2"),
        ("a.toml", "version = 1\n[grid]\nshape = [2, 2]\nwrap = [true]", "one entry for each"),
        ("a.txt", "hello", "not a topology"),
        ("a.txt", b"\x00\xff\x80", "not a topology"),
        ("a.txt", matrix(two_sockets).split("\nGPU3")[0], "no row for GPU3"),
        ("a.txt", matrix(two_sockets).split("\n", 1)[1], "header line"),
        ("a.txt", matrix(lambda a, b: "FOO"), "line 2: `FOO` under GPU1"),
        ("a.txt", matrix(lambda a, b: "PIX" if a < b else "SYS"), "disagree"),
        ("a.txt", neuron_table([]), "lists no Neuron device"),
        ("a.txt", neuron_table([0, 0]), "twice"),
        ("a.json", '[{"neuron_device": 0,', "not valid JSON"),
        ("a.json", '[{"neuron_device": 0}]', "nc_count"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_files_are_named_with_the_cause(load, name, text, message):
    with pytest.raises(TopologyError, match=f"{name}: .*{message}"):
        load(text, name)


def test_the_example_in_the_manual(load):
    example = (ROOT / "docs" / "topologies.md").read_text().split("```toml")[1].split("```")[0]
    topology = load(example, "lab.toml")
    assert (topology.name, topology.device_count) == ("lab", 8)
    assert [hop.link.name for hop in topology.fabric.route(2, 3)] == ["NVLink bridge"]
