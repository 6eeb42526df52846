"""The commands that read and change infants' records and exams."""
