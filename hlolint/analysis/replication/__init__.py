"""Which devices hold the same data. The answer is "the same", "proved to differ" or "undecided".

`indices` computes arithmetic on the device's id; `state` and `transfer` carry what is known of all other data;
`questions` is what rules ask.
"""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.replication.tables import (
    Table,
    combine,
    differing_pair,
    group_labels,
    group_of,
    groups_along,
    has_equal_pair,
    rank_labels,
    uniform,
)

if TYPE_CHECKING:
    from hlolint.analysis.replication.arithmetic import as_type, unbounded
    from hlolint.analysis.replication.claims import Claim, doubtful_claims, region_claims, result_claims
    from hlolint.analysis.replication.exchanges import partners
    from hlolint.analysis.replication.indices import indices_of
    from hlolint.analysis.replication.questions import Agreement, Disagreement, Replication, doubt_about_arguments
    from hlolint.analysis.replication.regions import border_of, claimed_copies, copy_groups, input_labels
    from hlolint.analysis.replication.state import join_all
    from hlolint.analysis.replication.transfer import branch_taken
    from hlolint.analysis.replication.wording import argument_text, axis_names, group_text, origin_text, users_mesh
else:
    __getattr__ = lazy.exports(
        __name__, "arithmetic", "regions", "indices", "state", "exchanges", "transfer", "questions", "claims", "wording"
    )
