"""Which exam an image belongs to, and the corrections that move or withdraw images."""
