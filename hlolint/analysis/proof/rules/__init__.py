"""One rule for each family of ops. A rule is given the values of a node's operands, and gives the node's value.

Both stages go through the same rules. A rule that does not apply raises `Unrelated`.
"""

from hlolint.analysis.proof.rules import (
    collectives,
    contractions,
    convolutions,
    elementwise,
    indexing,
    manual,
    movement,
    padding,
)
from hlolint.analysis.proof.rules.opaque import by_identity
from hlolint.analysis.proof.rules.table import RULES, Rule
