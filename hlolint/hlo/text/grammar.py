"""The grammar of HLO text.

    module      = ["HloModule" name attributes] [frame-tables] computation+
    computation = ["ENTRY"] name [signature "->" shape] "{" instruction+ "}" attributes
    instruction = ["ROOT"] name "=" [shape] opcode "(" operands ")" attributes
    operand     = [shape] name ("#" index)*  |  [shape] opcode "(" operands ")"
    attributes  = ("," key "=" value)*

Large modules are what XLA printed, so their computations take the quicker scan of `printed.py`. A computation that does
not fit that scan goes through the full grammar.
"""

import re
from contextlib import suppress

from hlolint.hlo.errors import MAX_LINE_BYTES, MAX_NESTING, HloError, too_deep
from hlolint.hlo.ir import Computation, Instruction
from hlolint.hlo.ops import WITHOUT_CALLEES
from hlolint.hlo.shape import end_of_shape, read_shape
from hlolint.hlo.syntax import NAME, SPACE, STRING, attribute_spans, brief, end_of_brackets, skip_space
from hlolint.hlo.text import printed, sugar
from hlolint.hlo.text.nodes import TextInstruction, TextModule, check
from hlolint.patterns import deferred

QUICK_SCAN_FROM = 50_000
"""Characters. In a shorter module every attribute is read at once, so any fault in it is reported."""

_HEADER = deferred(rf"HloModule\s+%?({NAME})?:?")
_TABLE_TITLE = deferred(r"(?:FileNames|FunctionNames|FileLocations|StackFrames)\b(?=\s*(?:\d|F|S|%|ENTRY|$))")
_TABLE_ROWS = deferred(rf"(?:\s*\d+\s+(?:{STRING}|\{{[^{{}}]*\}}))*")
_COMPUTATION = deferred(rf"(ENTRY\s{SPACE})?%?({NAME}){SPACE}(?=[({{])")
_ENTRY_LINE = deferred(r"(?m)^[ \t]*ENTRY\s")
_OMITTED_ELEMENT = deferred(r"#\d")
_ASSIGNMENT = deferred(rf"(ROOT\s+)?(%?)({NAME}){SPACE}={SPACE}")
_OPCODE = deferred(rf"{SPACE}([a-z][\w\-]*){SPACE}\(")
_OPERAND = deferred(rf"{SPACE}%?([\w.\-#]+){SPACE}")
_PLAIN_OPERANDS = deferred(r"%?[\w.\-#]+(?:, %?[\w.\-#]+)*(?=\))")


def parse_module(text: str) -> TextModule:
    """The module that `text` starts with."""
    return read_module(text, 0)[0]


def read_module(
    text: str, start: int, *, file: str = "", line: int = 1, size: int | None = None
) -> tuple[TextModule, int]:
    """The module that starts at `start`, which is on `line`, and the position after it.

    `size` is about how long the module is, where more text follows it.
    """
    parser = Parser(text, start, line, len(text) - start if size is None else size)
    parser.module.file = file
    try:
        _check_line_lengths(text, start, start + parser.size)
        parser.read_module()
    except HloError as error:
        parser.explain(error)
        error.file = file
        raise
    if text.find("metadata=", start, parser.position) < 0:  # quicker than asking each instruction
        parser.module.has_metadata = False
    return parser.module, parser.position


def _check_line_lengths(text: str, start: int, end: int) -> None:
    while end - start > MAX_LINE_BYTES:
        newline = text.rfind("\n", start, start + MAX_LINE_BYTES)
        if newline < 0:
            advice = "dump without --xla_dump_large_constants, or as a proto"
            raise HloError(f"this line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB; {advice}", offset=start)
        start = newline + 1


class Parser:
    def __init__(self, text: str, start: int, line: int, size: int) -> None:
        self.text = text
        self.position = start
        self.size = size
        self._end = start + size
        self.module = TextModule("module")
        self._mark, self._mark_line = start, line
        self._depth = 0
        self._quick = size >= QUICK_SCAN_FROM
        self._end_of_batch = start
        self._callers: list[TextInstruction] = []

    def line_at(self, position: int) -> int:
        if position >= self._mark:
            self._mark_line += self.text.count("\n", self._mark, position)
        else:
            self._mark_line -= self.text.count("\n", position, self._mark)
        self._mark = position
        return self._mark_line

    def explain(self, error: HloError) -> None:
        """Gives the error its line, and recognizes a file that ends too early."""
        position = self.position if error.offset is None else error.offset
        rest = self.text[position : position + 100_000].rstrip()
        if "limit of" not in error.message and "\n" not in rest and error.line in (None, self.line_at(position)):
            ending = self.text[-200:].rstrip()
            if not re.search(r"(?:^|[\s)])\}(?: // \S+)?$", ending) or not rest:
                error.message = "the file is cut short: it ends in the middle of the module, as after a crash"
                position = max(len(self.text) - len(self.text[-200:]) + len(ending) - 1, 0)
                error.line = None
        error.line = error.line or self.line_at(position)

    def _error(self, expected: str) -> HloError:
        found = brief(self.text[self.position : self.position + 200])
        return HloError(f"expected {expected}, found {found}", offset=self.position)

    def _skip(self) -> None:
        self.position = skip_space(self.text, self.position)

    def _read_attributes(self) -> dict[str, str]:
        spans, self.position = attribute_spans(self.text, self.position)
        return {key: self.text[start:end] for key, _, start, end in spans}

    def read_header(self) -> None:
        text, module = self.text, self.module
        self._skip()
        module.line = self.line_at(self.position)
        if header := _HEADER.match(text, self.position):
            module.name, self.position = header[1] or module.name, header.end()
            module.attributes = self._read_attributes()
            module.declared_count("num_partitions")
            module.declared_count("replica_count")
        module.has_header = header is not None
        self._read_tables()

    def read_module(self) -> None:
        module = self.module
        self.read_header()
        entry = None
        opening = self._read_computation_opening()
        while opening:
            if opening[1]:
                entry = self._read_body(opening[2])
            elif entry or not self._scan_batch(opening[2]):
                self._read_body(opening[2])
            if entry or not (opening := self._read_printed_opening()):
                self._read_attributes()
                opening = self._read_trailing_opening() if entry else self._read_computation_opening()
        if entry is None and (not module.computations or self._entry_is_missing()):
            raise self._error("the ENTRY computation")
        module.entry = entry or module.computations[-1]
        self._link_callees()

    def _link_callees(self) -> None:
        """XLA can print a loop condition that two loops share after the first of them."""
        loops = self.module.find("while") if self._quick else []
        callers = [*self._callers, *(loop for loop in loops if isinstance(loop, TextInstruction))]
        named = ((caller, callee) for caller in callers for callee in caller.named_callees())
        if any(callee.index >= caller.computation.index for caller, callee in named):
            sugar.sort_callees_first(self.module)

    def _entry_is_missing(self) -> bool:
        """Hand-written text may leave the word out. XLA never does, and it declares the entry's signature."""
        if _ENTRY_LINE.search(self.text, self.position, self._end):
            return True  # something unreadable lies before it
        signature = self.module.attributes.get("entry_computation_layout")
        if not signature:
            return False
        parameters, end = read_shape(signature, 1)
        last = self.module.computations[-1]
        result = read_shape(signature, signature.find("->", end) + 2)[0]
        return parameters.elements != tuple(p.shape for p in last.parameters) or result != last.root.shape

    def _read_tables(self) -> None:
        self._skip()
        start = self.position
        while title := _TABLE_TITLE.match(self.text, self.position):
            rows = _TABLE_ROWS.match(self.text, title.end())
            self.position = rows.end() if rows else title.end()
            self._skip()
        self.module.tables = self.text[start : self.position]

    def _read_trailing_opening(self) -> re.Match[str] | None:
        """After the entry, text that only looks a little like a computation is a log line."""
        end = self.position
        with suppress(HloError):
            opening = self._read_computation_opening()
            if opening and _ASSIGNMENT.match(self.text, skip_space(self.text, self.position)):
                return opening
        self.position = end
        return None

    def _read_printed_opening(self) -> re.Match[str] | None:
        opening = printed.OPENING.match(self.text, self.position) if self._quick else None
        if opening:
            self.position = opening.end()
        return opening

    def _read_computation_opening(self) -> re.Match[str] | None:
        """Moves past the `{`. None where the module has ended and other text follows."""
        self._skip()
        text = self.text
        if opening := self._read_printed_opening():
            return opening
        opening = _COMPUTATION.match(text, self.position)
        if not opening:
            return None
        position = opening.end()
        if text[position] == "(":
            position = skip_space(text, end_of_brackets(text, position))
            if not text.startswith("->", position):
                return None
            position = skip_space(text, position + 2)
            end = end_of_shape(text, position) or position
            # In `-> f32[]{ a = ...}` the braces are the body and not a layout.
            is_body = "=" in text[position:end].partition("{")[2] and text[position] != "("
            position = text.index("{", position) if is_body else skip_space(text, end)
        if not text.startswith("{", position):
            self.position = position
            raise self._error("`{` to open the computation")
        self.position = position + 1
        return opening

    def _read_body(self, name: str) -> Computation:
        """From after `{` to after `}`."""
        computation = Computation(name, self.module)
        if not (self._quick and self._scan(computation, printed.end_of_body(self.text, self.position))):
            self._parse_body(computation)
            self.module.add(computation)
        return computation

    def _scan_batch(self, name: str) -> bool:
        """This computation and the next few. If one does not fit the scan, all of them are read one by one."""
        if not self._quick or self.position < self._end_of_batch:
            return False
        self._end_of_batch = printed.end_of_batch(self.text, self.position)
        return self._scan(Computation(name, self.module), self._end_of_batch)

    def _scan(self, first: Computation, end: int) -> bool:
        scan = printed.scan(self.text, self.position, end, first, self.line_at(self.position))
        if scan is None:
            return False
        first_hash = self.text.find("#", self.position, end)
        omits_elements = first_hash >= 0 and _OMITTED_ELEMENT.search(self.text, first_hash, end)
        for computation in scan.computations:
            is_wrapper = len(computation.instructions) <= 2
            if omits_elements:
                self._add_omitted_elements(computation)
            if computation in scan.shorthands and not is_wrapper:
                for instruction in scan.shorthands[computation]:
                    sugar.expand_async(instruction)
            self.module.add(computation)
        self._mark, self._mark_line = end, scan.last_line
        self.position = end + 2
        return True

    def _add_omitted_elements(self, computation: Computation) -> None:
        listed: list[TextInstruction] = computation.instructions  # type: ignore[assignment]
        known: dict[str, Instruction] = {}
        computation.instructions = []
        for instruction in listed:
            if "#" in instruction.tail and "#" in instruction.split_tail()[0] and instruction.opcode != "constant":
                instruction._operands = tuple(
                    [known.get(name) or self.operand(name, instruction, known) for name in instruction.operand_names()]
                )
            known[instruction.name] = instruction
            computation.instructions.append(instruction)

    def _parse_body(self, computation: Computation) -> None:
        known: dict[str, Instruction] = {}
        root = None
        while True:
            self._skip()
            if computation.instructions and self.text.startswith("}", self.position):
                break
            instruction = self.parse_instruction(computation, known, self.line_at(self.position))
            known[instruction.name] = instruction
            if instruction.prefix.startswith("ROOT"):
                root = instruction
        computation.root = root or computation.instructions[-1]
        self.position += 1

    def parse_instruction(self, computation: Computation, known: dict[str, Instruction], line: int) -> TextInstruction:
        assignment = _ASSIGNMENT.match(self.text, self.position)
        if not assignment:
            raise self._error("an instruction, as in `name = shape opcode(operands)`")
        self.position = assignment.end()
        prefix = ("ROOT " if assignment[1] else "") + assignment[2]
        return self._parse_operation(computation, known, line, prefix, assignment[3])

    def link(self, caller: TextInstruction) -> None:
        """Its callees may come later in the text."""
        self._callers.append(caller)

    def operand(self, name: str, user: Instruction, known: dict[str, Instruction], shape: str = "") -> Instruction:
        """`shape` is what the text puts before the name."""
        found = known.get(name) or sugar.tuple_element(name, user, known)
        if found is None:
            raise user.error(f"operand `{name[:80]}` is not defined")
        return found

    def _parse_operation(
        self, computation: Computation, known: dict[str, Instruction], line: int, prefix: str, name: str | None
    ) -> TextInstruction:
        """`[shape] opcode(operands) attributes`. One that is nested in an operand list has no name."""
        text, start = self.text, self.position
        self.position = shape_end = end_of_shape(text, start) or start
        opcode = _OPCODE.match(text, shape_end)
        if not opcode:
            self._skip()
            raise self._error("an opcode and `(`" if shape_end > start else "a shape")
        instruction = TextInstruction(
            computation, line, prefix, name or opcode[1], text[start:shape_end], opcode[1], ""
        )
        self.position = opcode.end()
        if opcode[1] in ("constant", "parameter"):
            self.position = end_of_brackets(text, self.position - 1)
        else:
            instruction._operands = self._parse_operands(instruction, known)
        spans, end = attribute_spans(text, self.position)
        instruction._attributes = {}
        for key, _, value_start, value_end in spans:
            value = text[value_start:value_end]
            instruction.attributes[key] = (
                self._parse_inline(value_start) if sugar.is_inline_callee(key, value) else value
            )
        instruction.tail = text[opcode.end() : end]
        if shape_end == start:
            instruction._shape = sugar.infer_shape(instruction)
        check(instruction)
        if instruction.opcode not in WITHOUT_CALLEES:
            self.link(instruction)
        if sugar.may_be_async_shorthand(instruction.opcode):
            sugar.expand_async(instruction)
        self.position = end
        computation.instructions.append(instruction)
        return instruction

    def _parse_operands(self, user: TextInstruction, known: dict[str, Instruction]) -> tuple[Instruction, ...]:
        text = self.text
        if plain := _PLAIN_OPERANDS.match(text, self.position):
            self.position = plain.end() + 1
            return tuple(self.operand(name, user, known) for name in plain[0].replace("%", "").split(", "))
        operands = []
        self._skip()
        while not text.startswith(")", self.position):
            after_shape = end_of_shape(text, self.position) or self.position
            if _OPCODE.match(text, after_shape):
                self._descend()
                operands.append(self._parse_operation(user.computation, known, user.line or 0, "", None))
                self._depth -= 1
            elif name := _OPERAND.match(text, after_shape):
                shape, self.position = text[self.position : after_shape], name.end()
                operands.append(self.operand(name[1], user, known, shape))  # type: ignore[arg-type]
            else:
                raise self._error("an operand")
            self._skip()
            if text.startswith(",", self.position):
                self.position = skip_space(text, self.position + 1)
            elif not text.startswith(")", self.position):
                raise self._error("`,` or `)` after an operand")
        self.position += 1
        return tuple(operands)

    def _parse_inline(self, start: int) -> str:
        """`to_apply={ ... }`, or a list of such bodies. Gives the names of the computations."""
        self._descend()
        names: list[str] = []
        self.position = skip_space(self.text, start + 1)
        is_list = self.text.startswith("{", self.position)
        while not names or (is_list and self.text.startswith("{", self.position)):
            if is_list:
                self.position += 1
            names.append(self._read_body(f"inline.{self.position}").name)
            self._skip()
            if self.text.startswith(",", self.position):
                self.position = skip_space(self.text, self.position + 1)
        self._depth -= 1
        return ",".join(names)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise too_deep(self.position)
