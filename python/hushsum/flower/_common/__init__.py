"""What the nodes and the server share. It imports from neither side."""
