"""Read and write models: arrays, tables, archives and Gymnasium environments.

`MDP.from_arrays` and its siblings document the arguments, and delegate to the functions here.
"""

from euler_jax.io.loaders import from_arrays, from_file, from_gymnasium, from_table, to_file
from euler_jax.io.source import SETTINGS
from euler_jax.io.storage import SUFFIXES

__all__ = ["SETTINGS", "SUFFIXES", "from_arrays", "from_file", "from_gymnasium", "from_table", "to_file"]
