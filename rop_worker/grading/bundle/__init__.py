"""The model bundle: its card, its weights and the pretrained backbone."""
