import pytest

from hlolint.hlo import HloError, Source
from hlolint.hlo.excerpt import Excerpt
from hlolint.hlo.groups import parse_groups, resolve_groups
from hlolint.hlo.sharding_text import parse_sharding, parse_shardy_meshes, parse_shardy_shardings
from hlolint.hlo.text import grammar, parse_module


@pytest.fixture(params=["full grammar", "quick scan"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(grammar, "QUICK_SCAN_FROM", 0 if request.param == "quick scan" else 1 << 30)


def entry(*lines, before=""):
    return parse_module(
        f"HloModule m\n{before}ENTRY main {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    ).entry


@pytest.mark.usefixtures("either_path")
class TestBothPaths:
    def test_a_key_inside_a_string_is_no_attribute(self):
        root = entry('x = f32[] parameter(0), metadata={op_name="f[a=1, sharding={replicated}] \\"}"}').root
        assert root.sharding is None
        assert root.op_name == 'f[a=1, sharding={replicated}] "}'

    def test_json_over_several_lines_keeps_the_line_numbers(self):
        kernel = (
            'k = f32[] custom-call(x), frontend_attributes={about={\n"cost":{\n"flops":1\n}\n}}, metadata={op_name="f"}'
        )
        computation = entry("x = f32[] parameter(0)", kernel, kernel.replace("k =", "ROOT last ="))
        assert [(op.name, op.line) for op in computation.instructions] == [("x", 3), ("k", 4), ("last", 9)]
        assert computation.root.op_name == "f"
        assert '"flops":1' in computation.root.frontend_attributes["about"]

    def test_tiled_layouts_do_not_end_a_tuple(self):
        root = entry("x = (f32[8,3]{1,0:T(8,128)(2,1)S(1)}, /*index=1*/u32[]{:S(2)}) parameter(0)").root
        assert [leaf.layout.memory_space for leaf in root.shape.leaves] == [1, 2]
        assert root.shape.leaves[0].layout.tiles == ((8, 128), (2, 1))

    def test_backend_config_may_span_lines(self):
        main = entry(
            "x = f32[] parameter(0)",
            'y = f32[] negate(x), backend_config={\n"a": "}",\nb: {}\n}',
            "ROOT z = f32[] abs(y)",
        )
        assert [(i.name, i.line) for i in main.instructions] == [("x", 3), ("y", 4), ("z", 8)]

    def test_root_need_not_be_last(self):
        assert entry("ROOT %a = f32[] parameter(0)", "%b = f32[] negate(f32[] %a)").root.name == "a"

    def test_omitted_tuple_elements_are_written_out_once(self):
        main = entry("%t = (f32[], (s32[], u8[2])) parameter(0)", "ROOT %y = u8[2] add(%t#1#1, %t#1#1)")
        assert [i.opcode for i in main.instructions] == ["parameter", "get-tuple-element", "get-tuple-element", "add"]
        assert (str(main.root.operands[0].shape), main.root.operands[0].tuple_index) == ("u8[2]", 1)

    def test_async_shorthand_becomes_a_wrapped_computation(self):
        main = entry(
            "x = f32[4] parameter(0)",
            "start = ((f32[4]), f32[4]) all-to-all-start(x), channel_id=2, replica_groups={{0,1}}, dimensions={0}",
            "ROOT done = f32[4] all-to-all-done(start), channel_id=2",
        )
        start = main.root.operands[0]
        assert (start.opcode, main.root.opcode, main.root.channel_id) == ("async-start", "async-done", None)
        assert (start.callees[0].root.opcode, start.callees[0].root.channel_id) == ("all-to-all", 2)

    def test_mesh_groups_are_one_attribute(self):
        groups = "mesh['a'=2,'b'=2], device_ids=(0,2,1,3) {'b'}"
        root = entry(
            "x = f32[2] parameter(0)", f"y = f32[4] all-gather(x), replica_groups={groups}, dimensions={{0}}"
        ).root
        assert (root.replica_groups.members, root.dimensions) == (((0, 2), (1, 3)), (0,))

    def test_future_opcodes_types_and_attributes_are_carried_along(self):
        root = entry(
            "x = f3e1m1[2] parameter(0)",
            "y = f3e1m1[2] warp-drive(x), factor={a=[9] b=(2)}, sharding={replicated soon=1}",
        ).root
        assert (root.opcode, root.attribute("factor"), root.sharding.kind) == (
            "warp-drive",
            "{a=[9] b=(2)}",
            "replicated",
        )

    def test_a_shared_condition_may_be_printed_late(self):
        inner = "inner {\n  p = s32[] parameter(0)\n  ROOT w = s32[] while(p), condition=test, body=body\n}\n"
        before = (
            "body {\n  ROOT p = s32[] parameter(0)\n}\n"
            + inner
            + "test {\n  p = s32[] parameter(0)\n  ROOT t = pred[] constant(true)\n}\n"
        )
        module = entry("x = s32[] parameter(0)", "y = s32[] call(x), to_apply=inner", before=before).module
        assert [computation.name for computation in module.computations] == ["body", "test", "inner", "main"]

    @pytest.mark.parametrize(
        ("line", "cause"),
        [
            ("y = f32[] add(x, missing)", "`missing` is not defined"),
            ("y = f32[] negate(y)", "`y` is"),
            ("y = f32[] add(x, x", "expected `,` or `)`"),
            ("y f32[] negate(x)", "expected an instruction"),
            ("y = f32[] call(x), to_apply=nowhere", "`nowhere` is not defined"),
            ("y = f32[] call(x), to_apply=main", "`main`"),
            ("y = f32[] negate(x), sharding={devices=[2}", "in a sharding"),
            ("y = f32[] negate(x), sharding={devices=[1000000,1000000]<=[1000000000000]}", "over the limit"),
        ],
    )
    def test_faults_name_their_line(self, line, cause):
        with pytest.raises(HloError) as raised:
            for instruction in entry("x = f32[] parameter(0)", line).instructions:
                _ = instruction.operands, instruction.callees, instruction.sharding
        assert cause in raised.value.message
        assert raised.value.line in (4, 5)


def test_hand_written_sugar():
    module = parse_module(
        """m { // no header, no ENTRY
          x = f32[4] broadcast(f32[] constant(1)), /* } */
              dimensions = {}
          doubled = add(x, x)
          total = f32[] reduce(doubled, f32[] constant(0)), dimensions={0}, to_apply={
            a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) } }"""
    )
    assert (len(module.computations), module.instruction_count) == (2, 8)
    assert str(module.entry.by_name["doubled"].shape) == "f32[4]"
    assert module.entry.root.callees[0].root.opcode == "add"


@pytest.mark.parametrize(
    ("constant", "elements"),
    [
        ("s32[2,2] constant({ {1, -2}, {3, 4} })", [1, -2, 3, 4]),
        ("f32[3] constant({1e-03, -inf, 2})", [0.001, float("-inf"), 2]),
        ("pred[2] constant({true, false})", [True, False]),
        ("c64[] constant((1, 2))", [1 + 2j]),
        ("(s32[], f32[1]) constant((s32[] 7, f32[1] {0.5}))", [[7], [0.5]]),
        ("s32[16] constant({...})", None),
    ],
)
def test_constants(constant, elements):
    assert entry(f"c = {constant}").root.literal == elements


def test_a_printed_parent_frame_is_one_too_high():
    tables = """FileNames\n1 "a.py"\nFunctionNames\n1 "f"\nFileLocations
        1 {file_name_id=1 function_name_id=1 line=9 end_line=10}\n2 {file_name_id=1 function_name_id=1 line=3 end_line=3}
        StackFrames\n1 {file_location_id=1 parent_frame_id=1}\n2 {file_location_id=2 parent_frame_id=2}\n"""
    root = entry("x = f32[] parameter(0), metadata={stack_frame_id=2}", before=tables).root
    assert root.stack == [Source("a.py", 3), Source("a.py", 9)]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("{maximal device=3}", "on device 3"),
        ("{single_device[device_id=3]}", "on device 3"),
        ("{unknown shard_as 1}", "unknown"),
        ("{mesh['a'=2], unreduced=max}", "unreduced"),
        ("{devices=[2,1,2,2]<=[8] last_tile_dims={manual, replicated}}", "[2,1] tiles x2 manual x2 replicated"),
        ('{{replicated metadata={op_name="}"}}, {devices=[2]0,1}}', "(replicated, [2] tiles)"),
        ("{mesh['a'=8,'b'=2], [{'a':(2)4, ?}, {}], unreduced=max{'b'}}", "P('a:(2)4', None)"),
    ],
)
def test_sharding_spellings(text, spoken):
    assert str(parse_sharding(text)) == spoken


def test_shardy_attributes_resolve_to_devices():
    meshes = parse_shardy_meshes('{a = #sdy.mesh<["x"=2, "y"=2], device_ids=[0, 2, 1, 3]>, b = #sdy.mesh<["x"=4]>}')
    first, second = parse_shardy_shardings('#sdy.sharding_per_value<[<@a, [{"x"}, {"y", ?}p1]>, <@b, [{}]>]>', meshes)
    assert (first.tiles, first.order.ids, second.is_replicated) == ((2, 2), (0, 2, 1, 3), True)


def test_one_replica_with_a_channel_spans_all_partitions():
    assert resolve_groups(parse_groups("{{0}}"), "cross-replica-and-partition", 1, 4).members == ((0, 1, 2, 3),)


@pytest.mark.parametrize("width", [40, 76, 200])
def test_excerpt_keeps_the_focus_and_the_name(width):
    line = 'total.7 = f32[1024,4096]{1,0} all-reduce(x), channel_id=1, replica_groups={{0,2},{1,3}}, metadata={op_name="long"}'
    rows, start, end = Excerpt.of(entry("x = f32[1024,4096] parameter(0)", line).root, "replica_groups").rows(width)
    assert rows[-1][start:end] == "replica_groups={{0,2},{1,3}}"
    assert rows[0].startswith("total.7 = ")
    assert max(map(len, rows)) <= width
