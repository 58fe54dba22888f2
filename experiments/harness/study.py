"""The numbered study to which the rules in `experiments/` belong.

A study explores on some seeds, commits its families, ranges, rules and numbers of seeds, and then runs once on seeds
that nothing has used. To change any of those is to begin another: raise `NUMBER`, pilot below `PILOT_SEEDS`, move
`FIRST_SEED` past the seeds used here, and add this study's outcome to `EARLIER`.
"""

NUMBER = 2
PILOT_SEEDS = 10**7
FIRST_SEED = 10**7
RULES_COMMIT: str | None = "fef4338"  # filled in by the commit after it, since none can hold its own hash

ADDED_LATER = """Two things were added after that commit, and their pages say how: ORLC's tight bonus in the study of
onset, and the study of stopping times."""

EARLIER = """**Study 1** (commit 020f68d) was exploratory: its rules were one-sided, and its ranges were changed after
results were seen, on the seeds that it reported. It called 13 of the 16 claims supported, `deterministic` contradicted
(slope 1.19 in S), and `worst_case` and `chain` too noisy to say. On its first ranges 11 were supported, without
`horizon_free` and `admissible`."""
