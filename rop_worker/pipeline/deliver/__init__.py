"""The last step: from the outboxes to their destinations."""
