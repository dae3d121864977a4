"""What runs on the server, in its ServerApp. Start at `rounds`."""
