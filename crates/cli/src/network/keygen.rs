//! `hushsum keygen`: one site's key.

use std::io::Write;
use std::path::PathBuf;

use hushsum::{InputError, Setting};
use hushsum_net::federation::{parse_address, parse_name};
use hushsum_net::{Key, Site};

use crate::error::Error;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Where the secret key goes, such as st-mary.key; an existing file is never overwritten
    #[arg(value_name = "FILE")]
    key: PathBuf,

    /// What reports call this member [default: the file's name]
    #[arg(long, value_parser = parse_name, conflicts_with = "server")]
    name: Option<String>,

    /// Where the others dial this site; a server needs one, and so does a member peer to peer
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    address: Option<String>,

    /// Make the key of the server or relay
    #[arg(long, requires = "address")]
    server: bool,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<(), Error> {
    let stem = args.key.file_stem().unwrap_or_default().to_string_lossy();
    let name = args.name.clone().map_or_else(|| parse_name(&stem), Ok);
    let name = name.map_err(|expected| InputError::setting(Setting::Name, &stem, expected))?;
    let key = Key::generate();
    key.save(&args.key)?;
    let site = Site { name, key: key.public(), address: args.address.clone(), listen: None, metrics: None };
    write!(out, "{}", site.entry(args.server))?;
    let note =
        "stays at this site. The entry on standard output is public, and goes into the federation file";
    terminal::tell("note", format!("{} {note}", args.key.display()));
    Ok(())
}
