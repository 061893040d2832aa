"""Packs the reports and the part of a dump that gives the same findings elsewhere."""

from hlolint.workflows.bundle.making import Bundle, make_bundle

__all__ = ["Bundle", "make_bundle"]
