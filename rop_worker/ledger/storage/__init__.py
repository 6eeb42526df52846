"""The files that belong to the ledger: images, findings, backups and their retention."""
