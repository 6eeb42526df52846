"""Finding copies of one photograph, and photographs of one eye, so that no split separates them."""
