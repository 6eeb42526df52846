"""The pages for whoever takes the photographs. They show the infants' open orders, but no grades."""
