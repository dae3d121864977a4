"""The Flower strategy that hushsum wraps."""
