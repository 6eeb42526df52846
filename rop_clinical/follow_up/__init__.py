"""What follows an exam: the advice, the signed reading, the next date, and the comparison with earlier exams."""
