"""Sending: C-STORE, Storage Commitment, STOW-RS and folders."""

from dicom_node.privacy import silence_libraries

silence_libraries()
