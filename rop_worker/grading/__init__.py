"""From a photograph to its findings. Only `networks` and parts of `inference` import torch."""
