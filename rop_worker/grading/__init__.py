"""From a photograph to its findings. Only `networks`, `format1.network` and parts of `inference` import torch."""
