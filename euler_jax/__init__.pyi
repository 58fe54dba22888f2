# The package's public names, one a line. Type checkers read this file, and so does `__init__.py`.
from . import agents as agents
from . import core as core
from . import envs as envs
from . import plots as plots
from . import stats as stats
from . import sweep as sweep
from .analysis.bias import check_leaping as check_leaping
from .analysis.planning import planning_error as planning_error
from .analysis.tuning import Tuning as Tuning
from .analysis.tuning import tune as tune
from .analysis.worst import WorstCase as WorstCase
from .analysis.worst import worst_mdp as worst_mdp
from .checks import InputError as InputError
from .contracts import check_agent as check_agent
from .contracts import check_interval as check_interval
from .engine.interface import BackendWarning as BackendWarning
from .learner import Learner as Learner
from .learner import Plan as Plan
from .loading import load as load
from .mdp import MDP as MDP
from .mdp import Evaluation as Evaluation
from .mdp import Hardness as Hardness
from .mdp import MDPBatch as MDPBatch
from .mdp import Solution as Solution
from .mdp import evaluate as evaluate
from .mdp import hardness as hardness
from .mdp import solve as solve
from .progress import Progress as Progress
from .results import save as save
from .simulation import Simulation as Simulation
from .simulation import simulate as simulate

__version__: str
