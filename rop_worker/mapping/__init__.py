"""Joins an eye's photographs into one map by their vessels, and finds the same vessels under another label."""

from rop_worker.mapping.joining import MOST_OTHER_VIEWS, join_views, matching_exams
from rop_worker.mapping.vessel_pattern import describe_view

__all__ = ["MOST_OTHER_VIEWS", "describe_view", "join_views", "matching_exams"]
