"""Why a module cannot be evaluated."""


class CannotRun(Exception):
    """`reason` is in general words, so that it reads the same for many programs. `detail` has the figures."""

    def __init__(self, reason: str, remedy: str = "", detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.detail = detail


class OverBudget(CannotRun):
    """It takes more work or memory than was allowed."""


def unsupported(what: str) -> CannotRun:
    return CannotRun(f"the interpreter does not run {what}")
