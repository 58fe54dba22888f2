"""The batched engine. Nothing here is public.

A run is one agent on one instance with one seed. A tile is a fixed number of runs, its lanes, held on the last axis
of every array so that the processor's vector lanes hold runs. A batch is the tiles that one call advances, `vmap`ped.
"""
