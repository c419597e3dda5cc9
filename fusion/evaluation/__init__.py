"""What a run measures: results, breakdowns and the paper's tables."""
