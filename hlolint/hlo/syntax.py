"""The lexical layer of HLO text: space, strings, brackets and `key=value` lists."""

import re
from functools import cache, lru_cache

from hlolint.hlo.errors import MAX_NESTING, HloError, too_deep
from hlolint.patterns import deferred
from hlolint.wording import shorten

STRING = r'"[^"\\]*(?:\\[\s\S][^"\\]*)*"'
COMMENT = r"/\*[^*]*\*+(?:[^/*][^*]*\*+)*/|//[^\n]*(?![^\n])"
SPACE = rf"\s*(?:(?:{COMMENT})\s*)*"
NAME = r"[\w.\-]+"

_SPACE = deferred(SPACE)
_STRING = deferred(STRING)
_STRING_OR_COMMENT = deferred(rf"({STRING})|{COMMENT}")
_KEY = deferred(rf"{SPACE},{SPACE}({NAME})\s*={SPACE}")
_LETTER = r'[^\s,(){}\[\]"/]'
_WORD = deferred(f"{_LETTER}+")
_FLAT_BRACES = deferred(rf'\{{[^{{}}"/]*(?:{STRING}[^{{}}"/]*)*\}}')
_MESH_GROUPS_TAIL = deferred(r"\s*(?:,\s*device_ids\s*=\s*\((?:[^()]|\([^()]*\))*\)\s*)?\{[^{}]*\}")
_USUAL_STRING = r'"[^"]*(?:(?<=[^\\]\\)"[^"]*)*(?<!\\)"'
"""Several times quicker than `STRING`. It fails on a quote after two backslashes."""
_BRACES = rf'\{{[^{{}}"/]*(?:(?:{_USUAL_STRING}|%s)[^{{}}"/]*)*\}}'
_ENCLOSED = rf'{_BRACES % (_BRACES % (_BRACES % "(?!)"))}|{_USUAL_STRING}|\[[^\[\]"/]*\]|\([^()"/]*\)'
_PRINTED_ATTRIBUTE = deferred(
    rf", ({NAME})=(?![,\s]|\Z)({_LETTER}*(?:(?:{_ENCLOSED}){_LETTER}*)*)(?=, |\Z)"
    r"|[\s\S]+"  # anything else gives an empty key
)
_INTEGER = deferred(r"-?\d{1,30}")
_CLOSER = {"(": ")", "[": "]", "{": "}"}
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"a": b"\a", b"b": b"\b", b"f": b"\f", b"v": b"\v"}


def skip_space(text: str, position: int) -> int:
    char = text[position : position + 1]
    match = _SPACE.match(text, position) if char.isspace() or char == "/" else None
    return match.end() if match else position


@cache
def _bracket_scanner(opener: str) -> re.Pattern[str]:
    return re.compile(rf'\{opener}|\{_CLOSER[opener]}|{STRING}|{COMMENT}|"|/\*')


def end_of_brackets(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    opener = text[start]
    if opener == "{" and (flat := _FLAT_BRACES.match(text, start)):
        return flat.end()
    closer, depth = _CLOSER[opener], 0
    for match in _bracket_scanner(opener).finditer(text, start):
        token = match[0]
        if token == opener:
            depth += 1
            if depth > MAX_NESTING:
                raise too_deep(start)
        elif token == closer:
            depth -= 1
            if not depth:
                return match.end()
        elif token in ('"', "/*"):
            raise HloError(f"`{token}` is never closed", offset=match.start())
    raise HloError(f"`{opener}` is never closed", offset=start)


def end_of_value(text: str, start: int) -> int:
    """A value is words, strings and bracketed parts with no space between them."""
    position = start
    while position < len(text):
        char = text[position]
        if char in _CLOSER:
            position = end_of_brackets(text, position)
        elif match := (_STRING if char == '"' else _WORD).match(text, position):
            position = match.end()
        elif char == '"':
            raise HloError('`"` is never closed', offset=position)
        else:
            break
    if position == start:
        raise HloError("expected a value after `=`", offset=start)
    if text.startswith("mesh[", start) and (tail := _MESH_GROUPS_TAIL.match(text, position)):
        return tail.end()
    return position


def attribute_spans(text: str, position: int) -> tuple[list[tuple[str, int, int, int]], int]:
    """Each `, key=value` from `position` on, as (key, key start, value start, end), and where they stop."""
    spans = []
    while key := _KEY.match(text, position):
        position = end_of_value(text, key.end())
        if key[1] == "literal" and text.startswith(" ", position) and text[position - 1] in "]}":
            position = end_of_value(text, position + 1)  # a shape, a space, then the elements
        spans.append((key[1], key.start(1), key.end(), position))
    return spans, position


def read_attributes(text: str) -> dict[str, str]:
    """What XLA printed mostly takes one pass of one pattern."""
    printed = dict(_PRINTED_ATTRIBUTE.findall(text)) if text.startswith(", ") else None
    if printed and "" not in printed:
        return printed
    return {key: text[start:end] for key, _, start, end in attribute_spans(text, 0)[0]} if text else {}


def read_dictionary(value: str) -> dict[str, str]:
    """`{a="x",b={1}}` as {"a": "x", "b": "{1}"}."""
    return {key: unquote(item) for key, item in read_attributes("," + value[1:-1]).items()}


def strip_comments(text: str) -> str:
    if "/*" not in text and "//" not in text:
        return text
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)


@lru_cache(maxsize=1024)
def _short_integers(text: str) -> tuple[int, ...]:
    return _integers(text)


def integers(text: str) -> tuple[int, ...]:
    return _short_integers(text) if len(text) < 100 else _integers(text)


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _INTEGER.findall(strip_comments(text))))


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, char = match.groups()
    if char:
        return _ESCAPED.get(char, char)
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])


@lru_cache(maxsize=256)
def unquote(value: str) -> str:
    """The content of a C string. Anything else comes back as it is."""
    if not value.startswith('"'):
        return value
    if "\\" not in value:
        return value[1:-1]
    raw = value[1:-1].encode("utf-8", "replace")
    return re.sub(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|([\s\S]))", _unescape, raw).decode("utf-8", "replace")


def quote(content: str) -> str:
    return '"' + content.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def brief(text: str, most: int = 40) -> str:
    """The start of some input, to quote in an error."""
    line = text[: most * 4].strip().partition("\n")[0]
    return f"`{shorten(line, most)}`"


_compiled = cache(re.compile)


class Cursor:
    """Recursive descent over one short value, such as a sharding."""

    def __init__(self, text: str, what: str) -> None:
        self.text = strip_comments(text)
        self.position = 0
        self.what = what

    def peek(self, literal: str) -> bool:
        self.position = skip_space(self.text, self.position)
        return self.text.startswith(literal, self.position)

    def accept(self, literal: str) -> bool:
        found = self.peek(literal)
        if found:
            self.position += len(literal)
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.error(f"`{literal}`")

    def match(self, pattern: str) -> re.Match[str] | None:
        found = _compiled(pattern).match(self.text, skip_space(self.text, self.position))
        if found:
            self.position = found.end()
        return found

    def require(self, pattern: str, description: str) -> re.Match[str]:
        if found := self.match(pattern):
            return found
        raise self.error(description)

    def integer_list(self) -> tuple[int, ...]:
        return integers(self.require(r"\[[-\d,\s]*\]|\([-\d,\s]*\)", "a list of numbers")[0])

    def skip_value(self) -> None:
        self.position = end_of_value(self.text, skip_space(self.text, self.position))

    def error(self, expected: str) -> HloError:
        rest = self.text[self.position :]
        return HloError(f"expected {expected} in {self.what}, found {brief(rest, 24) if rest.strip() else 'its end'}")
