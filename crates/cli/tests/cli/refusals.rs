//! Files that are damaged, hostile or of another kind.

use std::fs;

use hushsum_files::TensorFile;
use zip::CompressionMethod::{Deflated, Stored};

use crate::lab::*;

/// Checks that a file is refused by name, with all of `words`.
#[track_caller]
pub fn refused(name: &str, bytes: impl AsRef<[u8]>, words: &[&str]) -> String {
    let lab = Lab::new();
    lab.write(name, bytes);
    lab.refuses(&format!("simulate mean {name} {name} {name} -o out.npz"), &[&[name], words].concat())
}

fn array(shape: &str, data: &[u8]) -> Vec<u8> {
    npy(&format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}, }}"), data)
}

fn entry(dtype: &str, len: u64) -> String {
    format!(r#""w":{{"dtype":"{dtype}","shape":[{len}],"data_offsets":[0,{len}]}}"#)
}

/// Overwrites bytes at an offset from every place where `marker` stands.
fn patch(mut file: Vec<u8>, marker: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    let places: Vec<usize> = (0..file.len()).filter(|&at| file[at..].starts_with(marker)).collect();
    places.iter().for_each(|at| file[at + offset..][..bytes.len()].copy_from_slice(bytes));
    file
}

/// Starts each record of a zip archive's directory.
const DIRECTORY: &[u8] = b"PK\x01\x02";

#[test]
fn pickles_are_never_loaded() {
    refused("model", b"\x80\x04\x95 a bare pickle", &["torch.save(model.state_dict()"]);
    let objects = fs::read(fixture("objects.npy")).unwrap();
    refused("a.npz", archive(Deflated, &[("state.npy", &objects)]), &["\"state\"", "pickled", "numpy.savez"]);
    refused("a.npy", objects, &["pickled", "numpy.savez"]);
}

#[test]
fn other_kinds_of_file_are_named() {
    refused(
        "a.safetensors",
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
        &["git lfs pull"],
    );
    refused("a.npy", "", &["empty"]);
    refused("a.csv", "1,2,3\n", &["not a .safetensors, .npz or .npy"]);
    refused("a.npz", archive(Stored, &[("notes.txt", b"hello")]), &["notes.txt", "not a .npy"]);
    refused("a.npz", archive(Stored, &[]), &["no tensors"]);
    refused("a.safetensors", safetensors("{}", &[]), &["no tensors"]);
}

#[test]
fn only_regular_files_are_opened() {
    let lab = Lab::new();
    lab.refuses("plan mean --parties 3 --like absent.npy", &["absent.npy"]);
    fs::create_dir(lab.path("folder")).unwrap();
    lab.refuses("plan mean --parties 3 --like folder", &["folder", "directory"]);
    if cfg!(unix) {
        assert!(std::process::Command::new("mkfifo").arg(lab.path("pipe.npy")).status().unwrap().success());
        lab.refuses("plan mean --parties 3 --like pipe.npy", &["pipe.npy", "regular file"]);
        lab.refuses("simulate mean --parties 3 --dim 1 -o pipe.npy", &["pipe.npy", "regular file"]);
    }
}

#[test]
fn unsupported_dtypes_are_named() {
    refused("a.npy", fs::read(fixture("complex.npy")).unwrap(), &["<c8", "not supported"]);
    refused("a.npy", fs::read(fixture("structured.npy")).unwrap(), &["structured"]);
    refused(
        "a.safetensors",
        safetensors(&format!("{{{}}}", entry("F8_E4M3", 1)), &[0]),
        &["\"w\"", "F8_E4M3"],
    );
}

#[test]
fn headers_that_claim_too_much_are_refused() {
    refused("a.npy", array("(4000000000000,)", &[0]), &["cut short", "4000000000000 bytes"]);
    refused("a.npy", array(&format!("({})", "4000000000000,".repeat(9)), &[0]), &["cut short"]);
    refused("a.npy", array(&format!("({})", "1,".repeat(65)), &[0]), &["65 axes"]);
    refused("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", &["limit is 10000"]);
    refused("a.npy", array(&"[(".repeat(500), &[]), &["not supported"]);
    refused(
        "a.npz",
        archive(Deflated, &[("w.npy", &array("(4000000000000,)", &[0]))]),
        &["\"w\"", "cut short"],
    );
    refused("a.safetensors", safetensors(&format!("{{{}}}", entry("U8", 1 << 42)), &[0]), &["cut short"]);
    refused("a.safetensors", b"\0\0\0\0\0\x01\0\0{}", &["limit is 100000000"]);
}

#[test]
fn data_that_no_header_describes_is_refused() {
    refused("a.npy", array("(1,)", &[0, 0]), &["but 2 follow"]);
    refused("a.safetensors", safetensors(&format!("{{{}}}", entry("U8", 1)), &[0, 0]), &["but 2 follow"]);
}

#[test]
fn an_archive_that_is_cut_short_is_not_taken_for_one_inside_it() {
    let inner = archive(Stored, &[("w.npy", &array("(1,)", &[0; 4]))]);
    let bytes =
        npy(&format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({},), }}", inner.len()), &inner);
    let outer = archive(Stored, &[("blob.npy", &bytes)]);
    refused("a.npz", &outer[..outer.len() - 30], &["cut short"]);
}

#[test]
fn a_header_that_does_not_parse_is_not_quoted() {
    let message = refused("a.npy", array(&format!("({}1L,)", "1,".repeat(1000)), &[0; 4]), &["Python 2"]);
    assert!(message.len() < 200);
}

#[test]
fn duplicate_names_are_refused() {
    refused(
        "a.safetensors",
        safetensors(&format!("{{{0},{0}}}", entry("U8", 1)), &[0]),
        &["two tensors", "\"w\""],
    );
    let two = archive(Stored, &[("w.npy", &array("()", &[1])), ("x.npy", &array("()", &[2]))]);
    refused("a.npz", patch(two, b"x.npy", 0, b"w"), &["two tensors"]);
}

#[test]
fn zip_bombs_are_refused() {
    let member = array("(4000000000,)", &[]);
    let claimed = (4_000_000_000 + member.len() as u32).to_le_bytes();
    for method in [Stored, Deflated] {
        refused(
            "a.npz",
            patch(archive(method, &[("w.npy", &member)]), DIRECTORY, 24, &claimed),
            &["zip bomb"],
        );
    }
    let member = array("(1000,)", &[0; 1000]);
    let twins = archive(Deflated, &[("v.npy", &member), ("w.npy", &member)]);
    refused("a.npz", patch(twins, DIRECTORY, 42, &[0; 4]), &["zip bomb"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_too_large_for_memory_is_refused_unread() {
    let lab = Lab::new();
    let header = array("(3000000000,)", &[]);
    lab.write("sparse.npy", &header);
    let file = fs::File::options().write(true).open(lab.path("sparse.npy")).unwrap();
    file.set_len(header.len() as u64 + 3_000_000_000).unwrap();
    let args = "simulate mean sparse.npy sparse.npy sparse.npy -o out.npy";
    lab.fails(
        2,
        lab.command_after("ulimit -v 2097152", args),
        &["memory", "limit for this process is 2.15 GB"],
    );
    assert_eq!(lab.report("plan mean --parties 3 --like sparse.npy")["dim"], 3_000_000_000u64);
}

#[test]
fn a_flipped_bit_fails_the_checksum() {
    let stored = archive(Stored, &[("w.npy", &array("(4,)", b"data"))]);
    refused("a.npz", patch(stored, b"data", 0, b"D"), &["\"w\"", "checksum"]);
    let deflated = archive(Deflated, &[("w.npy", &array("(4,)", b"data"))]);
    refused("a.npz", patch(deflated, DIRECTORY, 16, &[0; 4]), &["\"w\"", "checksum"]);
}

#[test]
fn damage_anywhere_never_panics_and_truncation_is_always_noticed() {
    let lab = Lab::new();
    let member = array("(2, 2)", &[1, 2, 3, 4]);
    let files = [
        archive(Stored, &[("w.npy", &member)]),
        archive(Deflated, &[("w.npy", &member)]),
        safetensors(&format!("{{{}}}", entry("U8", 4)), &[1, 2, 3, 4]),
        member,
        fs::read(fixture("tensor.pt")).unwrap(),
    ];
    let loads = |bytes: &[u8]| {
        lab.write("file", bytes);
        TensorFile::open(&lab.path("file")).and_then(|file| file.read()).is_ok()
    };
    for file in files {
        assert!(loads(&file));
        for at in 0..file.len() {
            assert!(!loads(&file[..at]), "cut at {at}");
            for byte in [0, b'0', 0xff] {
                loads(&[&file[..at], &[byte], &file[at + 1..]].concat());
            }
        }
    }
}

#[test]
fn names_cannot_drive_the_terminal() {
    let header = r#"{"\u001b[2J":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}"#;
    assert!(!refused("a.safetensors", safetensors(header, &[0, 0]), &["[2J"]).contains('\x1b'));
}
