"""Incomplete hyperspectral cubes: read, hide, complete, classify."""
