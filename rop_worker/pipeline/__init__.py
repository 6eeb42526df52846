"""The way of an exam: receive, grade, issue and deliver."""
