"""Packs the reports and the part of a dump that gives the same findings elsewhere."""
