"""What operators see: metrics, logs, probes, and the commands that look at the ledger."""
