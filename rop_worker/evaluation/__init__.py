"""Measuring a model on a labelled set.

Start with `run.py`. It gets the `predictions`, from a file or by grading with a bundle. `measure` groups them into
`units` (images, eyes and patients) and computes the `statistics/` of each level, which `page` and `summary` show.
"""
