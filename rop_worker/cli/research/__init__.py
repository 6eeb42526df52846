"""The commands that work on files and models, without the service."""
