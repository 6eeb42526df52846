"""The pages for whoever takes the photographs. They show no diagnosis."""
