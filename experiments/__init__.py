"""Experiments on the public interface. `scripts/reproduce_paper.py` runs those in `claims` and `studies`."""
