"""The pages on which a unit follows its infants."""
