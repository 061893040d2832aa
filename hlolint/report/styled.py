"""Text with styles. Importing rich takes a tenth of a lint, so it is left to the runs that show colour."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.text import Text

Span = tuple[str, str]
"""Text, and its style as rich names it."""


class Styled:
    def __init__(self, text: str = "", style: str = "") -> None:
        self.spans: list[Span] = [(text, style)]

    @classmethod
    def assemble(cls, *parts: "Styled | Span | str") -> "Styled":
        whole = cls()
        for part in parts:
            whole.spans += part.spans if isinstance(part, Styled) else [(part, "") if isinstance(part, str) else part]
        return whole

    def join(self, parts: Iterable["Styled"]) -> "Styled":
        return self.assemble(*[one for part in parts for one in (self, part)][1:])

    @property
    def plain(self) -> str:
        return "".join(text for text, _ in self.spans)

    def __len__(self) -> int:
        return len(self.plain)

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text.assemble(*self.spans)
