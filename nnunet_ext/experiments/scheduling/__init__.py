"""Runs the folds of a cross-validation, on this machine or through Slurm."""
