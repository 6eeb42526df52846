"""Labelled sets: fetching and importing them, the manifest that they become, duplicates and splits."""
