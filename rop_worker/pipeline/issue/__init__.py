"""The third step: from a quiet exam's findings to a revision of its report."""
