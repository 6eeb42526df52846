"""Finding and reading the photographs and spreadsheets that people bring, and writing files whole."""
