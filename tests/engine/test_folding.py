from hlolint.analysis.costs import Cost
from hlolint.api import Context, Rule, Source, place
from hlolint.engine.folding import fold_program, fold_run
from hlolint.hlo.text import parse_module

MODULE = parse_module("HloModule m\nENTRY main {\n" + "".join(f"{name} = f32[] parameter(0)\n" for name in "abc") + "}")
A, B, C = MODULE.entry.instructions


def rule(name, effect, **traits):
    return type(name, (Rule,), {"name": name, "effect": effect, **traits})(Context())


wrong, slow, wasteful = rule("wrong", "wrong-result"), rule("slow", "time"), rule("wasteful", "memory")
proof = rule("proof", "wrong-result", is_general=True)
aborts, stopped = rule("aborts", "abort"), rule("stopped", "abort", is_general=True)
too_big = rule("too-big", "abort", explained_by=("memory",))
bound = rule("bound", "time", is_consequence=True)
RULES = {r.name: type(r) for r in (wrong, slow, wasteful, proof, aborts, stopped, too_big, bound)}


def on(instruction, line):
    return place(instruction, source=Source("a.py", line))


def folded(*findings):
    return [(f.rule, f.also, f.count) for f in fold_program(findings, RULES)]


def test_repeats_on_one_line_are_counted():
    repeats = [slow.warning(f"`layer.{n}` is slow", on(A, 1)) for n in range(96)]
    assert folded(*repeats, slow.warning("`layer.0` is slow", on(B, 2))) == [("slow", (), 96), ("slow", (), 1)]


def test_rules_that_involve_one_instruction_are_one_finding():
    assert folded(wasteful.warning("big", on(B, 2)), slow.warning("slow", on(A, 1), involves=[B])) == [
        ("slow", ("wasteful",), 1)
    ]


def test_two_costs_on_one_line_stay_apart():
    assert len(folded(slow.warning("slow", on(A, 1)), wasteful.warning("big", on(B, 1)))) == 2


def test_the_cost_of_something_wrong_is_just_the_error():
    assert folded(slow.warning("slow", on(A, 1)), wrong.error("wrong", on(B, 1))) == [("wrong", ("slow",), 1)]


def test_a_general_rule_becomes_the_proof_of_one_that_names_the_cause():
    (finding,) = fold_program([proof.error("3 is not 4", on(A, 1)), wrong.error("wrong", on(B, 1))], RULES)
    assert (finding.rule, finding.also, finding.notes) == ("wrong", ("proof",), ("3 is not 4",))


def test_an_explained_abort_needs_no_note():
    assert folded(stopped.note("stopped", MODULE), aborts.error("aborts", on(A, 1))) == [("aborts", (), 1)]
    assert len(folded(stopped.note("stopped", MODULE), slow.warning("slow", on(A, 1)))) == 2


def test_findings_that_explain_another_become_its_related_places():
    (finding,) = fold_program([wasteful.warning("big", on(C, 3)), too_big.error("too big", on(A, 1))], RULES)
    assert (finding.rule, [spot.instruction for spot in finding.related]) == ("too-big", ["c"])


def test_the_same_fault_in_several_programs_is_one_finding_and_errors_come_first():
    findings = fold_run(
        [slow.warning("slow", on(A, 1)), wrong.error("wrong", on(B, 2)), slow.warning("slow", on(A, 1))]
    )
    assert [(finding.rule, finding.programs) for finding in findings] == [("wrong", 1), ("slow", 2)]


def test_a_note_leads_the_loss_that_its_fix_would_mostly_save():
    loss = bound.warning("bound", on(A, 1), cost=Cost("time", 4.0, 0.4))

    def graded(cost, *others):
        findings = fold_program([loss, slow.note("slow", on(B, 2), involves=[A], cost=cost), *others], RULES)
        return [(finding.rule, finding.severity, finding.also) for finding in findings]

    assert graded(Cost("time", 3.0, 0.3)) == [("slow", "warning", ("bound",))]
    for little in (Cost("time", 1.0, 0.1), Cost("memory", 1e9, 0.5), None):
        assert graded(little) == [("bound", "warning", ()), ("slow", "note", ())]
    cause = wasteful.warning("big", on(A, 1), cost=Cost("memory", 1e9, 0.5))
    assert graded(Cost("time", 3.0, 0.3), cause) == [("wasteful", "warning", ("bound",)), ("slow", "note", ())]
