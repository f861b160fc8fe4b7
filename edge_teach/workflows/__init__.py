"""The public functions: each chains stages, measures them and writes the run."""
