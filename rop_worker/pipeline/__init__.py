"""The way of an exam: intake, spool and ledger, sweeper, and the grade and deliver tasks."""
