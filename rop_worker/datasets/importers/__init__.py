"""Importers: each reads a set as its makers laid it out, and gives the rows of a manifest."""
