"""Training a model bundle from a manifest of labelled photographs.

Start with `run.py`. It reads the `photos`, has `cross_validation` train one network for each fold with the `loop`, and
writes the `bundles`. What differs between networks is behind `learner.Learner`, which `grading_network/` and
`published/` implement.
"""
