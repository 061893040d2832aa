"""What many tests share."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

from hlolint.cli import main

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_dumps"


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def sample(name):
    return SAMPLES / name / "xla_dump"


def hlolint(*arguments):
    """Runs the command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main.run([str(argument) for argument in arguments])
    return Run(code, out.getvalue(), err.getvalue())


def report(*arguments):
    return hlolint(*arguments, "--format", "json").json
