"""What runs on a node. Every message enters through `mod`, so start there."""
