"""Evaluates a module on simulated devices. `machine` needs numpy; `cost`, `structure` and `errors` do not."""
