"""Telling people: of an urgent result, an unread exam, a discharge and overdue infants."""
