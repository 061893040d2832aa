"""Which devices hold the same data. Static, on demand, and three-valued: the same, proved to differ, or undecided.

`flow` follows values through tuples, calls and loops; `indices` computes device-id arithmetic; `spread` and `solver`
carry what is known of all other data; `questions` is what rules ask.
"""
