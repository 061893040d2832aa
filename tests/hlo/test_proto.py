import pytest

from hlolint.dump import discover, open_programs
from hlolint.hlo import HloError, proto
from hlolint.hlo.proto import spelling
from hlolint.hlo.proto.schema import HLO
from hlolint.hlo.text import grammar, parse_module
from tests.support import SAMPLES, sample

# On TPU, the final proto is written a few passes after the final text.
PAIRS = [
    (text, file)
    for file in sorted(SAMPLES.glob("*/xla_dump/*.hlo.pb"))
    if (text := file.with_name(file.name.replace(".hlo.pb", ".txt"))).exists()
    and ".after_optimizations." not in file.name
]
PROTO = next(sample("healthy").glob("*before_optimizations.hlo.pb"))


def essence(module):
    """Text omits some tuple elements, and with them their names and shardings."""
    return {
        (i.computation.name, i.name): (
            i.opcode,
            i.shape.spell(layout=True),
            [operand.opcode == "get-tuple-element" or operand.name for operand in i.operands],
            [callee.name for callee in i.callees],
            i.sharding and [(leaf.kind, leaf.tiles, leaf.order) for leaf in i.sharding.leaves],
            (i.replica_groups, i.source_target_pairs, i.channel_id, i.dimensions, i.window, i.padding, i.slice_bounds),
            (i.target, i.op_name, i.stack[:1], i.attribute("direction"), i.integers("lhs_contracting_dims")),
        )
        for i in module.instructions()
        if i.opcode != "get-tuple-element"
    }


@pytest.mark.parametrize(("text", "binary"), PAIRS, ids=[f"{text.parts[-3]}-{text.name}" for text, _ in PAIRS])
@pytest.mark.parametrize("quick_from", [0, 1 << 30])
def test_text_and_proto_give_the_same_ir(text, binary, quick_from, monkeypatch):
    monkeypatch.setattr(grammar, "QUICK_SCAN_FROM", quick_from)
    ours, theirs = parse_module(text.read_text()), proto.read_module(binary.read_bytes())
    assert essence(ours) == essence(theirs)
    assert (ours.aliases, ours.is_scheduled) == (theirs.aliases, theirs.is_scheduled)


def test_a_snapshot_holds_a_module():
    assert proto.read_module(next(sample("healthy-snapshots").glob("*snapshot*")).read_bytes()).name == "jit_normalize"


def test_future_fields_are_carried_along():
    module = proto.read_module(PROTO.read_bytes()).message
    module.computations[0].instructions[0].MergeFromString(b"\xc2\x3e\x03new")  # field 1000
    assert essence(proto.read_module(module.SerializeToString() + b"\xc8\x3e\x01")) == essence(
        proto.read_module(PROTO.read_bytes())
    )


def test_a_cut_proto_says_so():
    with pytest.raises(HloError, match="cut short"):
        proto.read_module(PROTO.read_bytes()[:3000])


def message(name, **fields):
    return type(HLO.parse(name, b""))(**fields)


IOTA = {"count": 2, "size": 2, "reshape": [2, 2], "transpose": [1, 0]}
LISTED = [{"ids": [0, 2]}, {"ids": [1, 3]}]
MESH = {"axes": [{"name": "a", "size": 2}, {"name": "b", "size": 2}]}


@pytest.mark.parametrize(
    "fields",
    [
        {"groups": LISTED},
        {"device_list": {"groups": LISTED}},
        {"device_list": {"iota": IOTA}},
        {"iota_groups": IOTA},
        {"mesh_groups": {"mesh": MESH, "axes": [{}]}},
    ],
)
def test_replica_groups_are_read_from_all_five_places(fields):
    from hlolint.hlo.groups import parse_groups

    attributes = dict(spelling.spell_attributes("all-reduce", message("Instruction", **fields)))
    assert parse_groups(attributes["replica_groups"]).members == ((0, 2), (1, 3))


def test_a_constant_is_read_in_the_order_of_its_layout():
    from hlolint.hlo.proto.values import read_literal

    shape = message("Shape", element_type=4, dims=[2, 3], layout={"minor_to_major": [0, 1]})
    literal = message("Literal", shape=shape.SerializeToString(), s32=[1, 4, 2, 5, 3, -6])
    assert read_literal(literal.SerializeToString()) == [1, 2, 3, 4, 5, -6]


def test_the_proto_supplies_what_text_leaves_out(tmp_path):
    source = next(sample("scan-as-window").glob("*after_optimizations.txt"))
    (tmp_path / source.name).write_text(source.read_text().replace("{0, 0, 2, 2, 4, 4, 6, 6}", "{...}"))
    twin = source.name.replace(".txt", ".hlo.pb")
    (tmp_path / twin).write_bytes(source.with_name(twin).read_bytes())
    with discover([str(tmp_path)]) as inventory:
        (program,) = open_programs(inventory.compilations[0])
        assert program.last.format == "text"
        assert [0, 0, 2, 2, 4, 4, 6, 6] in [constant.literal for constant in program.last.find("constant")]
        assert program.device_ids == tuple(range(8))
