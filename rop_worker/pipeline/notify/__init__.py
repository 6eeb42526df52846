"""Telling people: of results, orders and deadlines, of exams to take again or to read, and of infants to chase."""
