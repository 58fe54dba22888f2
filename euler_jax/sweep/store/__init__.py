"""A sweep's folder: which runs it holds, in which files, and reading them back."""
