"""Oracles, models and helpers that several test files share. Test files import from here, not from each other."""
