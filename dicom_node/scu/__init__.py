"""Calling other nodes: C-STORE, Storage Commitment, STOW-RS and queries."""
