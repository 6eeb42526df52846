"""Calling other nodes: C-STORE, Storage Commitment, STOW-RS and queries."""

from dicom_node.privacy import silence_libraries

silence_libraries()
