"""What the programme's audit measures count: every duty that a record has had, and what came of it."""
