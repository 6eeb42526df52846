"""Which exam and infant an image belongs to, and their corrections, readings and follow-up."""
