"""The table of report formats. Only the one that is asked for is imported."""

import os
from collections.abc import Sequence
from importlib import import_module

from hlolint.dump import DumpFile
from hlolint.engine.result import Result
from hlolint.engine.settings import Settings, UsageError

FORMATS = ("text", "concise", "json", "sarif", "github", "markdown", "junit", "html")
_BY_SUFFIX = {
    ".txt": "text",
    ".json": "json",
    ".sarif": "sarif",
    ".sarif.json": "sarif",
    ".md": "markdown",
    ".markdown": "markdown",
    ".xml": "junit",
    ".html": "html",
    ".htm": "html",
}


def destination(output: str) -> tuple[str, str]:
    """The format and the path of `FILE` or `FORMAT:FILE`."""
    name, _, path = output.partition(":")
    if name in FORMATS and path:
        return name, path
    for suffix in sorted(_BY_SUFFIX, key=len, reverse=True):
        if os.path.basename(output).lower().endswith(suffix):
            return _BY_SUFFIX[suffix], output
    raise UsageError(
        f"{output}: its suffix names no format; use .txt, .json, .sarif, .md, .xml or .html, "
        f"or put the format first, as in `markdown:{output}`"
    )


def render(name: str, result: Result, inputs: Sequence[str | DumpFile], settings: Settings, command: str) -> str:
    if name == "html":
        return str(import_module("hlolint.workflows.html_report").build(result, inputs, settings, command))
    if name == "text":
        from hlolint.report import terminal

        return terminal.render(result).plain + "\n"
    if name == "markdown":
        return str(import_module("hlolint.report.markdown").render(result, command))
    if name == "junit":
        return str(import_module("hlolint.report.junit").render(result, settings.fail_on))
    return str(import_module(f"hlolint.report.{'json_report' if name == 'json' else name}").render(result))
