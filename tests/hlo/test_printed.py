"""The quick scan reads many computations at a time, and a long one in parts."""

from hlolint.hlo.text import grammar, parse_module

KERNEL = '  %k = f32[] custom-call(%a), custom_call_target="kernel", frontend_attributes={cost={\n"flops":"1"\n}}\n'


def computation(number):
    middle = KERNEL if number % 500 == 7 else ""
    thread = ', execution_thread="host"' if number == 1200 else ""
    return (
        f"%sum.{number} (a: f32[], b: f32[]) -> f32[] {{\n  %a = f32[] parameter(0)\n{middle}"
        f"  ROOT %c = f32[] negate(%a)\n  %b = f32[] parameter(1)\n}}{thread}\n\n"
    )


def outline(module):
    return [
        (own.name, own.root.name, [(op.name, op.line, op.text) for op in own.instructions])
        for own in module.computations
    ]


def test_batches_give_the_result_of_the_grammar(monkeypatch):
    chain = "".join(f"  %x.{n + 1} = f32[8]{{0}} negate(%x.{n})\n" for n in range(3000))
    entry = f"ENTRY %main (x.0: f32[8]) -> f32[8] {{\n  %x.0 = f32[8]{{0}} parameter(0)\n{chain}}}\n"
    text = f"HloModule step\n\n{''.join(map(computation, range(2000)))}{entry}"
    scanned = outline(parse_module(text))
    monkeypatch.setattr(grammar, "QUICK_SCAN_FROM", len(text) + 1)
    assert len(scanned) == 2001
    assert scanned == outline(parse_module(text))
