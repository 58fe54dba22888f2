"""What the experiments share: running and keeping, rules and verdicts, figures, and the report."""
