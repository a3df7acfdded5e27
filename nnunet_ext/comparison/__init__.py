"""The numbers of a comparison: methods, their scores, statistics and cost."""
