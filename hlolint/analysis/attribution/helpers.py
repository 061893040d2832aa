"""Recognises shared helpers from the stacks in a dump: small functions that several call sites reach."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from hlolint.analysis.sources import is_library
from hlolint.graph import fact, walk
from hlolint.hlo import Instruction, Module, Source, op_names
from hlolint.hlo.ops import having
from hlolint.hlo.source import CallFrame, StackFrames

_MOST_LINES = 10
"""Of a helper and all that it calls. Larger code is a layer, however many call sites it has."""
_MOST_LINES_OF_WRAPPER = 3
_MANY_SITES = 4
_MANY_LAYERS = 7
"""Kinds of layer. A library's attention alone has five."""
_MOST_OF_MODEL = 2 / 3


class CallGraph:
    """Which of the user's lines call which. Library frames between them are left out."""

    def __init__(self, module: Module) -> None:
        # The input has every line. Only later stages join the stack of a jitted function to that of its caller.
        self._modules = list(dict.fromkeys([module.compiled_from or module, module]))
        self.functions: dict[Source, str] = {}
        self._sites: dict[Source, set[CallFrame]] = defaultdict(set)
        self._callees: dict[Source, set[Source]] = defaultdict(set)
        self._verdicts: dict[Source, bool] = {}
        for one in self._modules:
            self._add(one.full_frames())

    def _add(self, table: StackFrames) -> None:
        outer: dict[int, tuple[CallFrame | None, frozenset[Source]]] = {}
        calls = ((location, table.call(location)) for location in table.locations)
        users_calls = {location: call for location, call in calls if call and not is_library(call.source.file)}
        for number, (location, parent) in table.frames.items():  # XLA lists a caller before its callees
            site, above = outer[number] = outer.get(parent, (None, frozenset()))
            if (call := users_calls.get(location)) is None:
                continue
            self.functions[call.source] = call.function
            # Inlining puts one stack on top of another. A line that comes twice was not called from there.
            if site and call.source not in above:
                self._sites[call.source].add(site)
                self._callees[site.source].add(call.source)
            outer[number] = call, above | {call.source}

    def is_helper(self, line: Source) -> bool:
        if line not in self._verdicts:
            self._verdicts[line] = self._judge(line)
        return self._verdicts[line]

    def is_one_line(self, line: Source) -> bool:
        """Whether it is all of a function that the user's code calls."""
        return line in self._sites and self._body(line) == {line}

    def _judge(self, line: Source) -> bool:
        sites = self._sites.get(line, set())
        if len(sites) < 2:
            return False
        body = self._body(line)
        reached = list(islice(walk(body, lambda caller: self._callees.get(caller, ())), _MOST_LINES + 1))
        if len(reached) > _MOST_LINES:
            return False
        return len(sites) >= _sites_needed(reached, sites) and self._product_count(body) <= 1

    def _body(self, line: Source) -> set[Source]:
        """The lines of its function. Methods of two classes can have one name, so they must share a caller too."""
        near = (other for site in self._sites[line] for other in self._callees[site.source])
        return {other for other in near if other.file == line.file and self.functions[other] == self.functions[line]}

    def _product_count(self, body: set[Source]) -> int:
        """A function with several matrix products is a layer, such as an MLP."""
        paths = set()
        for stack in self._products:
            depth = next((depth for depth, call in enumerate(stack) if call.source in body), None)
            if depth is not None:
                paths.add(stack[depth])
        return len(paths)

    def has_many_layers(self, line: Source) -> bool:
        """Whether it calls a whole model that a library defines."""
        kinds = self._kind_counts
        is_most = len(self._layers.get(line, ())) > 1 and kinds[line] >= _MOST_OF_MODEL * sum(kinds.values())
        return is_most or kinds.get(line, 0) >= _MANY_LAYERS

    @cached_property
    def _kind_counts(self) -> dict[Source, int]:
        return {line: len(set(map(op_names.layer_kind, layers))) for line, layers in self._layers.items()}

    @cached_property
    def _layers(self) -> dict[Source, set[str | None]]:
        """Of the matrix products on each line."""
        found: dict[Source, set[str | None]] = defaultdict(set)
        for stack, names in self._products.items():
            found[stack[0].source].update(map(op_names.scope, names))
        return found

    @cached_property
    def _products(self) -> dict[tuple[CallFrame, ...], set[str]]:
        """The op names of the matrix products, by the user's part of their stack."""
        module, by_frame = self._modules[0], defaultdict(set)
        for product in _products_in(module):
            by_frame[product.full_frame_id()].add(product.op_name)
        found: dict[tuple[CallFrame, ...], set[str]] = defaultdict(set)
        for frame, names in by_frame.items():
            if stack := tuple(call for call in module.full_frames().calls(frame) if not is_library(call.source.file)):
                found[stack] |= names
        return found


def _products_in(module: Module) -> Iterable[Instruction]:
    return [*module.find(*having("contracts")), *module.calls_having("contracts")]


def _sites_needed(lines: list[Source], sites: set[CallFrame]) -> int:
    """Code is more clearly shared if it is in another file than its callers, or if several functions call it."""
    if len({line.file for line in (*lines, *(site.source for site in sites))}) > 1:
        return 2 if len(lines) <= _MOST_LINES_OF_WRAPPER else 3
    return 3 if len({site.function for site in sites}) > 1 else _MANY_SITES


@fact
def call_graph(module: Module) -> CallGraph:
    return CallGraph(module)
