"""The wrapped strategy: how hushsum calls it, and checks that it can work from the aggregate alone."""
