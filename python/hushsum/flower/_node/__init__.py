"""What runs on a node, in its ClientApp. Start at `mod`."""
