"""Checks and searches that are built on `simulate`."""
