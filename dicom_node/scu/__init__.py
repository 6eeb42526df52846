"""Sending: C-STORE, Storage Commitment, STOW-RS and folders."""
