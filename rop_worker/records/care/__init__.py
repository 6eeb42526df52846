"""An infant's follow-up: treatments, visits, transfers, and what its family is told."""
