"""The first step: from an association to the spool and the ledger."""
