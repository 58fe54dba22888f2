"""A machine that wears out, as a CSV table and as arrays."""

import numpy as np

import euler_jax as ej

HEADER = "state,action,next_state,probability,reward\n"
ROWS = "good,run,good,0.9,4\ngood,run,worn,0.1,4\ngood,repair,good,1,-2\nworn,run,worn,1,1\nworn,repair,good,1,-2\n"
CLEAN = HEADER + ROWS
P, R = np.array([[[0.9, 0.1], [1, 0]], [[0, 1], [1, 0]]]), np.array([[4, -2], [1, -2]])


def machine(**options):
    return ej.MDP.from_arrays(P, R, **{"horizon": 5, "reward_range": (-2, 4), "layout": "SAS"} | options)


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())
