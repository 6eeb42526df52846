"""The pages on which a reader finds, reads and signs exams."""
