"""Scans along a split dimension: finding them, and what the partitioner makes of them."""
