"""Cube formats on disk, one module each."""
