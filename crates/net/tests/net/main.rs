//! The library, as a program that embeds it meets it. The command's tests run real processes.

mod federation;
mod loops;
mod storage;
