"""Speed, as ratios to baselines in the same run. Every cold figure has a new process and an empty cache."""
