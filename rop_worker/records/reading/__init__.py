"""What a reader does: signing, asking for an opinion, and giving orders."""
