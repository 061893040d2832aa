"""Finds rules, runs them over programs, and folds their findings."""
