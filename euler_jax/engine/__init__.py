"""What a run is, and the backends that compute it. Nothing here is public.

A run is one agent on one instance with one seed. A tile is a fixed number of runs, its lanes, held on the last axis
of every array so that the processor's vector lanes hold runs. A batch is the tiles that one call advances.

    interface, layout, devices              what a backend is, and which one runs
    state, tables, shapes                   the plain records that all backends share
    rules, rewards, noise                   the elementwise rules that all backends share
    faults, overflow, probe                 what can be wrong with an agent
    scan                                    the JAX backend, which is the definition: begin at `scan/planner.py`
    fused, cuda                             the same written as one kernel, for a CPU and for NVIDIA's cards
"""
