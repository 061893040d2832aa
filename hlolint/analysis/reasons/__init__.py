"""Why each collective is there, in one sentence.

The module with global shapes shows where data has to move (`needs`). A collective is matched to one of these needs by
its kind, its mesh axes, its size and the metadata around it (`marks`, `evidence`, `matching`). Without a match it has
no reason.
"""

from typing import TYPE_CHECKING

from hlolint import lazy

if TYPE_CHECKING:
    from hlolint.analysis.reasons.explainer import Explainer
    from hlolint.analysis.reasons.merging import form_of, merged
    from hlolint.analysis.reasons.sentences import Reason, ReasonKind
    from hlolint.analysis.reasons.weights import Weights, argument_behind
else:
    __getattr__ = lazy.exports(__name__, "weights", "sentences", "merging", "explainer")

__all__ = ["Explainer", "Reason", "ReasonKind", "Weights", "argument_behind", "form_of", "merged"]
