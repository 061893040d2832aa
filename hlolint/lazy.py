"""Lets a package offer names whose modules most runs do not need, and so do not import."""

from collections.abc import Callable
from importlib import import_module


def exports(package: str, *modules: str) -> Callable[[str], object]:
    """A `__getattr__` for the package. It imports these modules of it in turn, until one has the name."""

    def find(name: str) -> object:
        for module in () if name.startswith("_") or name in modules else modules:
            if name in (names := vars(import_module(f"{package}.{module}"))):
                return vars(import_module(package)).setdefault(name, names[name])
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
