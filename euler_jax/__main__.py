"""`python -m euler_jax` is the `euler-jax` command."""

from euler_jax.cli import main

main()
