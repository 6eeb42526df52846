"""The fault harness: sends exams while it breaks things, then checks the PACS against what the camera was told."""
