"""What an exam's report takes from the records, and retrying or giving up its delivery."""
