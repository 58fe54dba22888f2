"""What tests know about the built-in agents."""

from euler_jax import agents

NO_BOUNDS = {"psrl", "opsrl", "rand_ql", "rlsvi", "epsilon_greedy", "policy_gradient", "rf_express"}
BOTH_BOUNDS = {"euler", "orlc", "strong_euler", "euler_gp", "bpi_ucbvi", "bpi_ucrl"}
# Scales at which the bonus no longer hides the values within a few thousand episodes of a small model.
BRISK = {
    "euler": 0.1,
    "ucbvi": 0.01,
    "monotone_ucbvi": 0.01,
    "greedy_ucbvi": 0.5,
    "ucrl2": 0.1,
    "ubev": 0.2,
    "ubev_s": 0.2,
    "orlc": 0.003,
    "strong_euler": 0.01,
    "euler_gp": 0.05,
    "mvp": 0.001,
    "eqo": 0.02,
    "q_learning": 0.05,
    "ucb_advantage": 0.03,
    "ucbmq": 1e-5,
    "rlsvi": 0.03,
    "kl_ucrl": 0.2,
    "bpi_ucbvi": 0.0003,
    "bpi_ucrl": 0.03,
    "rf_express": 0.001,
}


def brisk(name):
    return agents.make(name, **({"bonus_scale": BRISK[name]} if name in BRISK else {}))
