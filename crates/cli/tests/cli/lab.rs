//! A scratch folder in which to run the command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hushsum::{DType, Tensor, Update};
use hushsum_files::{Output, TensorFile};
use serde_json::Value;
use tempfile::TempDir;

pub const RULES: [&str; 6] = ["sum", "mean", "median", "quantile --q 0.5", "sign", "bounded-mean"];
pub const FORMATS: [&str; 3] = ["safetensors", "npz", "npy"];

pub struct Lab(TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn save(&self, name: &str, update: &Update) {
        Output::new(&self.path(name), &update.layout(), &[]).unwrap().write(update).unwrap();
    }

    /// Saves one file for each party, and gives their names as arguments.
    pub fn save_all(&self, format: &str, updates: &[Update]) -> String {
        let names: Vec<String> = (0..updates.len()).map(|party| format!("p{party}.{format}")).collect();
        names.iter().zip(updates).for_each(|(name, update)| self.save(name, update));
        names.join(" ")
    }

    pub fn load(&self, name: &str) -> Update {
        load(&self.path(name))
    }

    pub fn listing(&self) -> Vec<String> {
        self.listing_of("")
    }

    pub fn listing_of(&self, folder: &str) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
        let mut names: Vec<String> = fs::read_dir(self.path(folder)).unwrap().map(name).collect();
        names.sort();
        names
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hushsum"));
        command.args(args.split_whitespace()).current_dir(&self.0);
        command
    }

    /// The command, run by a shell after `setup`.
    #[cfg(unix)]
    pub fn command_after(&self, setup: &str, args: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}; exec \"$0\" {args}"), env!("CARGO_BIN_EXE_hushsum")]);
        shell.current_dir(&self.0);
        shell
    }

    /// Runs a command that must succeed, and gives what it printed.
    #[track_caller]
    pub fn run(&self, args: &str) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self, args: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{args} --json"))).unwrap()
    }

    /// Runs a command that must exit with `status`, say all of `words`, and leave no trace.
    #[track_caller]
    pub fn fails(&self, status: i32, mut command: Command, words: &[&str]) -> String {
        let before = self.listing();
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{command:?}: {message}");
        for word in words {
            assert!(message.contains(word), "{command:?}: no {word:?} in {message:?}");
        }
        assert!(output.stdout.is_empty(), "{command:?}");
        assert_eq!(self.listing(), before, "{command:?}");
        message
    }

    #[track_caller]
    pub fn refuses(&self, args: &str, words: &[&str]) -> String {
        self.fails(2, self.command(args), words)
    }
}

/// The result of a rule, with its options, on one file for each update.
#[track_caller]
pub fn aggregate(rule: &str, updates: &[Update]) -> Update {
    let lab = Lab::new();
    lab.run(&format!("simulate {rule} {} -o out.safetensors", lab.save_all("safetensors", updates)));
    lab.load("out.safetensors")
}

/// Checks that a rule refuses the updates, saying all of `words`.
#[track_caller]
pub fn refuse(rule: &str, updates: &[Update], words: &[&str]) {
    let lab = Lab::new();
    lab.refuses(&format!("simulate {rule} {} -o out.npz", lab.save_all("npz", updates)), words);
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/fixtures").join(name)
}

pub fn load(path: &Path) -> Update {
    TensorFile::open(path).unwrap().read().unwrap()
}

pub fn tensor(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_floats(dtype, shape, values).unwrap()
}

/// An update of one vector, named `w`.
pub fn vector(dtype: DType, values: &[f64]) -> Update {
    Update::new([("w", tensor(dtype, &[values.len()], values))]).unwrap()
}

/// One party for each value.
pub fn holding(values: &[f64]) -> Vec<Update> {
    values.iter().map(|&value| vector(DType::Float32, &[value])).collect()
}

pub fn values(update: &Update) -> Vec<f64> {
    update.tensors().iter().flat_map(Tensor::to_floats).collect()
}

#[track_caller]
pub fn assert_close(update: &Update, expected: &[f64]) {
    let found = values(update);
    let close = |(found, expected): (&f64, &f64)| (found - expected).abs() <= 1e-6 + 1e-6 * expected.abs();
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{found:?}, not {expected:?}"
    );
}

/// A `.npy` file with this header text, whatever it says.
pub fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16 + 1).to_le_bytes()[..], header.as_bytes(), b"\n", data]
        .concat()
}

/// A safetensors file with this header text, whatever it says.
pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A zip archive of these members.
pub fn archive(method: zip::CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive
            .start_file(name, zip::write::SimpleFileOptions::default().compression_method(method))
            .unwrap();
        std::io::Write::write_all(&mut archive, bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
