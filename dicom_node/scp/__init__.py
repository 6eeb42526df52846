"""Receiving: the storage and verification provider."""
