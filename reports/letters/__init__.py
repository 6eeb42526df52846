"""The letter for the family: its text in each language, and the sentences that one letter takes from it."""
