"""The settings for linting some paths: flags, then what a bundle records, then the config."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hlolint.engine.config import settings_for
from hlolint.engine.settings import Settings


def settle(flags: Mapping[str, Any], dumps: Sequence[str], warn: Callable[[str], None]) -> Settings:
    settings = settings_for(flags, dumps, warn)
    if not any(path.lower().endswith(".zip") and os.path.isfile(path) for path in dumps):
        return settings
    from hlolint.workflows.bundle.manifest import with_recorded_machine

    return with_recorded_machine(settings, dumps, has_topology_flag=bool(flags.get("topology")))
