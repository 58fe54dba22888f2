"""Doing the runs that a folder lacks, here or on a cluster."""
