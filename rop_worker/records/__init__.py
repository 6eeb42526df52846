"""Which exam and infant an image belongs to, and corrections to that."""
