"""How good a model is on a labelled set."""
