"""The work that the ledger holds for the pipeline: what is due, who has it, and what is to be delivered."""
