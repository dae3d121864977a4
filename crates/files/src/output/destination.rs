//! Which files a result consists of, and which old ones they replace.

use std::path::{Path, PathBuf};
use std::{fs, io};

use hushsum::{Layout, TensorSpec};

use super::contents::{Contents, public_metadata};
use super::{companions, permissions};
use crate::folder::{self, INDEX, KINDS};
use crate::format::Format;
use crate::index::Index;
use crate::input::is_index;
use crate::{FRAMEWORK, Fault, FileError, PYTORCH, TensorFile};

#[derive(Debug, Default)]
pub struct Destination {
    /// The folder of the files, which need not exist yet.
    pub folder: PathBuf,
    /// The last is the one that a loader starts from.
    pub files: Vec<(PathBuf, Contents)>,
    /// Old files that would lead a loader to the old model, or to a mix of the two.
    pub in_the_way: Vec<PathBuf>,
    /// Old shards and indexes that nothing will lead to.
    pub stale: Vec<PathBuf>,
    pub notes: Vec<String>,
}

impl Destination {
    pub fn new(
        path: &Path,
        layout: &Layout,
        inputs: &[TensorFile],
        base: Option<&TensorFile>,
    ) -> Result<Self, FileError> {
        let sources: Vec<&TensorFile> = inputs.iter().chain(base).collect();
        let mut destination = match Format::of_name(path) {
            Some(format) => Self::file(path, format, layout, &sources),
            None => Self::model_folder(path, layout, &sources),
        }
        .map_err(|fault| fault.in_file(path))?;
        let entry = destination.files.last().map(|(entry, _)| entry);
        if Format::of_name(path).is_none() && entry.is_some_and(|entry| folder::usual_name(entry).is_some()) {
            destination.add_companions(layout, inputs, base)?;
        }
        let written = destination.files.iter().map(|(file, _)| file);
        for file in written.chain(&destination.in_the_way).chain(&destination.stale) {
            let shown = if Format::of_name(path).is_some() { path } else { file };
            check_replaceable(file, &sources).map_err(|fault| fault.in_file(shown))?;
        }
        Ok(destination)
    }

    /// The destination's folder if it exists, or else the one in which it will be made.
    pub fn nearest_folder(&self) -> &Path {
        if self.folder.is_dir() { &self.folder } else { folder::parent(&self.folder) }
    }

    /// The old file whose permissions a new one takes: that of its name, or any other of the old weights.
    pub fn predecessor(&self, file: &Path) -> Option<PathBuf> {
        let others = self.stale.iter().chain(&self.in_the_way).map(PathBuf::as_path);
        [file].into_iter().chain(others).find(|old| old.is_file()).map(Path::to_owned)
    }

    fn file(path: &Path, format: Format, layout: &Layout, sources: &[&TensorFile]) -> Result<Self, Fault> {
        if ends_with_separator(path) {
            return Err(Fault::Directory);
        }
        let target = follow(path)?;
        let folder = folder::parent(&target).to_owned();
        fs::metadata(&folder).map_err(Fault::Write)?;
        // In the order of the first input, since a list of arrays is saved in its order.
        let specs = sources.first().map_or(layout.tensors().into(), |first| first.specs().cloned().collect());
        let contents = Contents::tensors(format, specs, public_metadata(sources))?;
        let notes = contents.note().into_iter().map(String::from).collect();
        Ok(Self { folder, files: vec![(target, contents)], notes, ..Self::default() })
    }

    /// A folder, or an index and its shards, laid out like the first source that is one.
    fn model_folder(path: &Path, layout: &Layout, sources: &[&TensorFile]) -> Result<Self, Fault> {
        let like = sources.iter().find(|source| source.folder().is_some());
        // A dot may be part of a folder's name, as in `model-v1.5`, or of a mistake.
        let is_folder = path.is_dir()
            || ends_with_separator(path)
            || path.extension().is_none()
            || sources.iter().any(|source| source.path().is_dir());
        let (folder, whole, indexed) = match folder::name_of(path).strip_suffix(INDEX) {
            Some(whole) => (follow(folder::parent(path))?, whole.to_owned(), true),
            None if is_folder && !is_index(path) => {
                let whole = like.and_then(|like| folder::usual_name(&like.entry)).unwrap_or(KINDS[0][0]);
                (follow(path)?, whole.into(), like.is_some_and(|like| is_index(&like.entry)))
            }
            None => return Err(Fault::UnknownExtension),
        };
        let format =
            Format::of_name(&whole).filter(|format| [Format::Safetensors, Format::Torch].contains(format));
        let format = format.ok_or(Fault::UnknownExtension)?;
        let shards: Vec<&[TensorSpec]> = match like.or(sources.first()) {
            Some(like) => like.shards.iter().map(|shard| &shard.specs[..]).collect(),
            None => vec![layout.tensors()],
        };
        let name =
            |shard| if indexed { folder::shard_name(&whole, shard, shards.len()) } else { whole.clone() };
        let names: Vec<String> = (0..shards.len()).map(name).collect();
        let mut metadata = public_metadata(sources);
        metadata.entry(FRAMEWORK.into()).or_insert(PYTORCH.into());

        let mut files = Vec::new();
        for (specs, name) in shards.iter().zip(&names) {
            files.push((folder.join(name), Contents::tensors(format, specs.to_vec(), metadata.clone())?));
        }
        if indexed {
            let listed = shards
                .iter()
                .zip(&names)
                .flat_map(|(specs, name)| specs.iter().map(|spec| (spec, name.as_str())));
            files.push((folder.join(whole.clone() + INDEX), Contents::Bytes(Index::text(listed))));
        }
        let mut destination = Self { folder, files, ..Self::default() };
        destination.find_old_weights(&whole, indexed)?;
        Ok(destination)
    }

    /// Finds the weights that the new ones replace. Old ones in a format that loaders do not prefer can stay.
    fn find_old_weights(&mut self, whole: &str, indexed: bool) -> Result<(), Fault> {
        let listing = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            listing => listing.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(Fault::Write)?,
        };
        let (own, others): (Vec<_>, Vec<_>) = KINDS.into_iter().partition(|names| names.contains(&whole));
        let replaced = match own.first() {
            Some(names) => names.split_inclusive(|&name| name == whole).next().unwrap_or_default(),
            None => &[whole],
        };
        if let Some(other) =
            folder::present(&self.folder, others.as_flattened()).first().filter(|_| !own.is_empty())
        {
            return Err(Fault::OtherModel(folder::name_of(other)));
        }
        let mut old = folder::present(&self.folder, replaced);
        // Only loaders of the usual names would take a single file in place of its index.
        old.retain(|file| !own.is_empty() || is_index(file));
        // Trust an old index only if its shards match it. Without an index, find old shards by their names.
        for old in old.iter().filter(|old| is_index(old)).filter_map(|index| TensorFile::open(index).ok()) {
            self.stale.extend(old.files().filter(|file| !is_index(file)).map(Path::to_owned));
        }
        let is_shard = |name: &str| replaced.iter().any(|whole| folder::is_shard_of(whole, name));
        self.stale
            .extend(listing.iter().map(fs::DirEntry::path).filter(|file| is_shard(&folder::name_of(file))));
        for file in old {
            // A single new file atomically replaces one of its name, and loaders prefer it to an index.
            let is_hidden = !indexed && folder::usual_name(&file) == Some(whole);
            if is_hidden { &mut self.stale } else { &mut self.in_the_way }.push(file);
        }
        self.stale.retain(|old| self.files.iter().all(|(new, _)| new != old));
        Ok(())
    }

    /// Adds the configuration and the tokenizer, where the folder has none yet.
    fn add_companions(
        &mut self,
        layout: &Layout,
        inputs: &[TensorFile],
        base: Option<&TensorFile>,
    ) -> Result<(), FileError> {
        let folders: Vec<&Path> = inputs.iter().filter_map(TensorFile::folder).collect();
        let base = base.and_then(TensorFile::folder);
        let (mut has_config, mut kept, mut disputed) = (false, Vec::new(), Vec::new());
        for name in companions::names() {
            let new = match (companions::common(&folders, name)?, base) {
                (None, Some(base)) => companions::read(base, name)?,
                (common, _) => common,
            };
            let old = companions::read(&self.folder, name)?;
            has_config |= companions::CONFIGS.contains(&name) && (old.is_some() || new.is_some());
            match (old, new) {
                (None, Some(new)) => self.files.insert(0, (self.folder.join(name), Contents::Bytes(new))),
                (Some(old), Some(new)) if companions::alike(&old, &new).is_none() => kept.push(name),
                (None, None) if folders.iter().any(|folder| folder.join(name).exists()) => {
                    disputed.push(name)
                }
                _ => {}
            }
        }
        if !kept.is_empty() {
            // A configuration that was made for other tensors would not load these.
            let is_other = |old: TensorFile| layout.check_tensors(&old.layout()).is_err();
            if TensorFile::open(&self.folder).is_ok_and(is_other) {
                return Err(Fault::OtherModel(kept[0].into()).in_file(&self.folder));
            }
            self.notes.push(format!(
                "the output folder keeps its own {}, although the input's differs",
                kept.join(", ")
            ));
        }
        if !disputed.is_empty() {
            self.notes.push(format!(
                "the parties differ in {}, so the output folder gets none; a folder as --base would supply it",
                disputed.join(", ")
            ));
        } else if !has_config {
            let advice = "a folder as --base would supply config.json and the tokenizer";
            self.notes.push(format!("the output folder gets only the weights; {advice}"));
        }
        Ok(())
    }
}

fn ends_with_separator(path: &Path) -> bool {
    path.to_string_lossy().ends_with(std::path::is_separator)
}

/// Where a path leads. A link may lead to something that is not there yet.
fn follow(path: &Path) -> Result<PathBuf, Fault> {
    // This drops a final separator, behind which a link would not be seen.
    let path: PathBuf = path.components().collect();
    match fs::metadata(&path) {
        // A loop of links gives another error.
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Fault::Write(error)),
        _ => fs::read_link(&path).map_or(Ok(path.clone()), |to| follow(&path.with_file_name(to))),
    }
}

/// Checks that whatever has this name now may be replaced, and can be.
fn check_replaceable(file: &Path, sources: &[&TensorFile]) -> Result<(), Fault> {
    let status = match fs::metadata(file) {
        // The system would reject a long name only in a folder that exists.
        Err(_) if folder::name_of(file).len() > 255 => {
            return Err(Fault::Write(io::ErrorKind::InvalidFilename.into()));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        status => status.map_err(Fault::Write)?,
    };
    Fault::check_regular(&status)?;
    let is_source = |source: &&&TensorFile| {
        source.files().any(|read| same_file::is_same_file(file, read).unwrap_or(false))
    };
    if let Some(source) = sources.iter().find(is_source) {
        return Err(Fault::OverwritesInput(source.path().into()));
    }
    // In a folder a link is itself replaced, since it may lead into the hub's cache.
    if file.is_symlink() { Ok(()) } else { permissions::check_replaceable(file, &status) }
}
