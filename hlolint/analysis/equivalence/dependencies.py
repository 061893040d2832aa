"""What the outputs and the indices of a program depend on."""

from collections.abc import Callable, Iterable, Iterator

from hlolint.graph import Value, signature_of, value_graph, walk
from hlolint.hlo import Instruction, Module


def behind_output(
    module: Module, output: int, is_left_out: Callable[[Instruction], bool] = lambda _: False
) -> Iterator[Instruction]:
    """All that an output depends on, depth first. The search does not go past an op that `is_left_out`."""
    graph = value_graph(module)

    def inputs(value: Value) -> list[Value]:
        return [earlier for earlier in reversed(graph.inputs(value)) if not is_left_out(earlier.instruction)]

    start = signature_of(module).results[output].value
    starts = [] if is_left_out(start.instruction) else [start]
    return (value.instruction for value in walk(starts, inputs, depth_first=True))


def rests_on_doubtful_claim(module: Module, output: int) -> bool:
    """One that `unreplicated-output` does not judge, since the inputs may be copies."""
    from hlolint.analysis.replication import doubtful_claims

    claimed = {claim.value.instruction for claim in doubtful_claims(module)}
    return bool(claimed) and not claimed.isdisjoint(behind_output(module, output))


def inputs_behind(module: Module, values: Iterable[Instruction]) -> set[int]:
    """The positions, among all leaves of the entry's parameters, of those that the values depend on."""
    graph = value_graph(module)
    found = {value[1:] for value in walk(map(graph.value, values), graph.inputs) if value.is_argument}
    leaves = enumerate(signature_of(module).arguments)
    return {n for n, (p, path) in leaves if any((p, path[:k]) in found for k in range(len(path) + 1))}
