"""What runs the steps: the broker, the sweeper and the workers."""
