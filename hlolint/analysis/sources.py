"""The line of the user's own code behind an instruction."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from hlolint.hlo import Instruction, Source

_FRAMEWORKS = "jax|jaxlib|flax|optax|haiku|equinox|chex|orbax|keras|torch|torch_xla|torchax|numpy|absl|_pytest|pluggy"
_INSTALLED = r"(?:^|/)(?:site|dist)-packages/|(?:^|/)lib/python[\d.]*/|^<(?!ipython|stdin|string)"
_NEAREST_CALLERS = 50


@lru_cache(maxsize=1024)
def is_framework(file: str) -> bool:
    """Installed, or in a checkout such as /opt/flax/flax/."""
    pattern = rf"-packages/(?:{_FRAMEWORKS})/|(?:^|/)({_FRAMEWORKS})/(?:\1|_src)/|^(?:{_FRAMEWORKS})/\w+/"
    return bool(re.search(pattern, file.replace("\\", "/")))


@lru_cache(maxsize=1024)
def is_library(file: str) -> bool:
    return is_framework(file) or bool(re.search(_INSTALLED, file.replace("\\", "/")))


def _stand_ins(instruction: Instruction) -> Iterator[Instruction]:
    """The instruction, what it wraps, and then its callers: a shared body has no line of its own."""
    yield instruction
    if instruction.opcode in ("fusion", "async-start") and instruction.callees:
        yield from islice(reversed(instruction.callees[0].instructions), _NEAREST_CALLERS)
    for _ in range(_NEAREST_CALLERS):
        callers = instruction.computation.callers
        if not callers:
            return
        instruction = callers[0]
        yield instruction


def user_source(instruction: Instruction) -> Source | None:
    """The innermost frame that is not a library's."""
    installed = None
    for candidate in _stand_ins(instruction):
        stack = candidate.stack
        if stack and all(is_library(frame.file) for frame in stack):
            stack = candidate.full_stack()
        for frame in stack:
            if not is_library(frame.file):
                return frame
        # A whole stack with no frame outside site-packages: the user's own code is installed.
        if len(stack) > 1 and installed is None:
            installed = next((f for f in stack if "-packages" in f.file and not is_framework(f.file)), None)
    return installed
