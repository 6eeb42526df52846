"""Training a model bundle from a manifest of labelled photographs."""
