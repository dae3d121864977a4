//! The `hushsum` command.

fn main() {}
