"""Whether the compiled program computes what the original does. numpy is imported only once a program fits."""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.equivalence.stages import has_partitioner_stages

if TYPE_CHECKING:
    from hlolint.analysis.equivalence.checking import check_program
    from hlolint.analysis.equivalence.reach import way_to_verify
    from hlolint.analysis.equivalence.verdict import (
        DUMP_STAGES,
        NO_ACCUSATION,
        VERIFY_LIMITS,
        BrokenPass,
        Difference,
        Input,
        Limits,
        Needs,
        Number,
        Verdict,
        mention,
    )
else:
    __getattr__ = lazy.exports(__name__, "verdict", "checking", "reach")
