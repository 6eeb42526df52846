"""`rop demo`: a synthetic exam, a throwaway PACS, and the run that takes an exam through the service."""
