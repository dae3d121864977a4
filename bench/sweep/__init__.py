"""The cases of wide.py, and the ways to run them."""
