"""Starting, supervising and ending the service's processes."""
