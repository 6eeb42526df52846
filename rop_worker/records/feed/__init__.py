"""What the hospital's patient feed says of a patient, and what comes of it."""
