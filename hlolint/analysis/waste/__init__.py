"""Work, traffic and memory that a program spends for nothing."""
