"""A linter for the folders that XLA writes with --xla_dump_to."""

import os as _os

__version__ = "0.1.0"

# In a checkout, `rules/` is a sibling of this package. A wheel installs it inside.
_checkout = _os.path.dirname(_os.path.dirname(_os.path.abspath(__file__)))
if not _os.path.isdir(_os.path.join(__path__[0], "rules")):
    __path__.append(_checkout)
