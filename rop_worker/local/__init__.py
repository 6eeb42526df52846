"""Grading files on disk, with no ledger and no PACS."""
