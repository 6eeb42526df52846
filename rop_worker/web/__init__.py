"""The reading room: the worklist, exams, readings, infants and the programme, in a browser and as JSON."""
