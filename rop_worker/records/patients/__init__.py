"""Who an infant is: patient IDs, details, merges and erasure."""
