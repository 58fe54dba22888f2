"""The host's side of a simulation. It knows no backend and none of an agent's maths. Nothing here is public.

options      the settings that all runs share, checked before any work
batching     a `Job`, split into groups that share a program and packed into batches
runner       a `Task`, which advances a job's batches, and can pause, be saved and go on
driver       the threads that run tasks
readings     the result's variables, computed from what a backend reads at a checkpoint
recording    the result's arrays and labels
"""
