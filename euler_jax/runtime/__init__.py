"""The host's side of a simulation: batches, threads, pauses and recording. It has no maths."""
