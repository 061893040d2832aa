"""Output formats, each a pure function of a run's result."""
