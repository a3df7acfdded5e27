"""How far a predicted mask can be trusted, and what it measures. docs/confidence.md explains the methods."""
