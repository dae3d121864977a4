//! `hushsum serve`: the server of one sum, or the relay of one committee rule.

use std::path::PathBuf;

use hushsum::{DType, Layout};
use hushsum_files::{Output, TensorFile};
use hushsum_net::{Request, Served, Server, Shape};

use super::{SiteArgs, monitor};
use crate::error::Error;

#[derive(clap::Args)]
pub struct Args {
    /// Sum and mean: where the server's copy of the result goes. A relay never learns the result
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Where masked or sealed messages wait once they exceed 64 MiB [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,

    #[command(flatten)]
    site: SiteArgs,
}

pub fn run(args: &Args) -> Result<(), Error> {
    let site = &args.site;
    let (federation, key) = site.open()?;
    if federation.shape() == Shape::Relay && args.output.is_some() {
        return Err(Error::RelayOutput(federation.rule()));
    }
    let base = site.base.as_deref().map(TensorFile::open).transpose()?;
    let output = |layout: &Layout| {
        args.output.as_ref().map(|path| Output::with_base(path, layout, &[], base.as_ref())).transpose()
    };
    // Without a base the layout comes with the parties, but most faults of an output do not depend on it.
    output(&base.as_ref().map_or(Layout::flat(DType::Float32, 1), TensorFile::layout))?;
    let request =
        Request { base: base.as_ref().map(TensorFile::read).transpose()?, ..Request::new(&site.id) };

    let mut server = Server::new(federation, &key)?;
    args.spool.iter().for_each(|folder| server.spool_in(folder));
    let mut watch = monitor::watch(&site.id);
    let gathered = server.gather(request, &mut watch).map_err(|error| site.failed(error))?;
    let output = match output(gathered.layout()) {
        Ok(output) => output,
        Err(error) => {
            gathered.decline("it cannot write the result");
            return Err(error.into());
        }
    };
    output.iter().for_each(super::tell_notes);
    let mut saved = Ok(());
    let save = |value: &_| saved = output.map_or(Ok(()), |output| output.write(value));
    let served = gathered.run_saving(save, &mut watch);
    drop((watch, server));
    let Served { report, .. } = served.map_err(|error| site.failed(error))?;
    saved?;
    site.print(&report, args.output.as_deref())
}
