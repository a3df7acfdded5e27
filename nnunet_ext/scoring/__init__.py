"""Scores of predicted masks against reference masks."""
