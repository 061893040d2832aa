"""What a compiled program holds in the memory of each device."""

from typing import TYPE_CHECKING

from hlolint import lazy
from hlolint.analysis.memory.total import is_own_chip, is_refused, ran_out, sized_machine
from hlolint.dump.memory_files import read_assignment, stated_limit, total_at_most, why_missing

if TYPE_CHECKING:
    from hlolint.analysis.memory.origins import argument_name, instructions_by_name
    from hlolint.analysis.memory.profile import Buffer, Group, MemoryProfile, label_of, memory_profile
else:
    __getattr__ = lazy.exports(__name__, "origins", "profile")
