"""Summaries, tables and figures of a folder."""
