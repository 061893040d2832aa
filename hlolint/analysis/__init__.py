"""Facts that several rules need, each computed once per module, on demand."""
