"""From a set as its makers keep it to rows."""
