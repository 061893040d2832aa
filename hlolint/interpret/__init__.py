"""Evaluates a module on simulated devices, with numpy."""
