"""The statistics of an evaluation, and their confidence intervals."""
