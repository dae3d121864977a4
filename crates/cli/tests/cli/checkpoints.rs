//! What `torch.save` writes.

use std::fs;

use hushsum::{DType, Update};
use hushsum_files::TensorFile;
use zip::CompressionMethod::{Deflated, Stored};

use crate::formats::{counting, every_dtype};
use crate::lab::*;
use crate::refusals::refused;

/// Each name that is tied, and the one that it is tied to.
fn ties(update: &Update) -> Vec<(String, String)> {
    update
        .layout()
        .tensors()
        .iter()
        .filter_map(|spec| Some((spec.name.clone(), spec.tied_to.clone()?)))
        .collect()
}

/// The pickle of a uint8 tensor in the storage "0". Each argument is a pickled number, or several.
fn view(offset: &[u8], shape: &[u8], strides: &[u8]) -> Vec<u8> {
    let storage = b"(U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x04tQ";
    [b"ctorch._utils\n_rebuild_tensor_v2\n(", &storage[..], offset, b"(", shape, b"t(", strides, b"t\x89}tR"]
        .concat()
}

/// A checkpoint of this pickle, with a storage of four bytes.
fn checkpoint(pickle: &[u8]) -> Vec<u8> {
    archive(Deflated, &[("m/data.pkl", &[b"\x80\x02", pickle, b"."].concat()), ("m/data/0", &[1, 2, 3, 4])])
}

#[test]
fn checkpoints_from_pytorch_are_read() {
    for name in ["dtypes.pt", "protocol-5.pt", "legacy.pt"] {
        assert_eq!(load(&fixture(name)), every_dtype(), "{name}");
    }
    for name in ["tensor.pt", "no-checksums.pt"] {
        assert_eq!(load(&fixture(name)), counting(DType::Float32).into(), "{name}");
    }
    let list = Update::new([("arr_0", counting(DType::Float32)), ("arr_1", counting(DType::Int64))]);
    assert_eq!(load(&fixture("list.pt")), list.unwrap());
}

#[test]
fn views_give_their_own_values_and_only_equal_ones_are_tied() {
    let plain =
        ["offset", "tied", "permuted", "parameter", "marked"].map(|name| (name, counting(DType::Float32)));
    let others = [
        ("flat", tensor(DType::Float32, &[24], &counting(DType::Float32).to_floats())),
        ("stepped", counting(DType::Bfloat16)),
        ("expanded", tensor(DType::Int64, &[2, 3], &[0.0, 1.0, 2.0, 0.0, 1.0, 2.0])),
        ("scalar", tensor(DType::Int64, &[], &[23.0])),
        ("empty", tensor(DType::Float32, &[0, 3, 4], &[])),
    ];
    let update = load(&fixture("views.pt"));
    assert_eq!(update, Update::new(plain.into_iter().chain(others)).unwrap());
    assert_eq!(ties(&update), [("tied".into(), "offset".into())]);
    assert_eq!(TensorFile::open(&fixture("views.pt")).unwrap().layout(), update.layout());
}

#[test]
fn a_checkpoint_from_a_big_endian_machine_is_read() {
    let lab = Lab::new();
    let pickle = [&view(b"K\x00", b"K\x02", b"K\x01")[..], b"."].concat();
    let at = pickle.windows(4).position(|bytes| bytes == b"Byte").unwrap();
    let pickle = [&pickle[..at], b"Short", &pickle[at + 4..]].concat();
    lab.write(
        "a.pt",
        archive(Stored, &[("m/data.pkl", &pickle), ("m/byteorder", b"big"), ("m/data/0", &[0, 1, 1, 0])]),
    );
    assert_eq!(values(&lab.load("a.pt")), [1.0, 256.0]);
}

#[test]
fn the_model_of_a_training_checkpoint_is_sent_once_and_stays_tied() {
    let lab = Lab::new();
    fs::copy(fixture("training.pt"), lab.path("a.ckpt")).unwrap();
    let input = lab.load("a.ckpt");
    assert_eq!(input.get("1.weight").unwrap().to_floats(), counting(DType::Float32).to_floats());
    // A copy in this format has both names, and no ties.
    lab.save("base.safetensors", &input);
    for rule in ["mean", "mean --base base.safetensors", "median"] {
        let report = lab.report(&format!("simulate {rule} a.ckpt a.ckpt a.ckpt a.ckpt -o out.pt"));
        let result = lab.load("out.pt");
        assert_eq!((&report["dim"], &result), (&24.into(), &input), "{rule}");
        assert_eq!(ties(&result), [("1.weight".into(), "0.weight".into())], "{rule}");
    }
    assert_eq!(lab.report("plan mean --parties 3 --like a.ckpt")["dim"], 24);
}

#[test]
fn written_checkpoints_come_back_the_same() {
    let lab = Lab::new();
    for update in
        [every_dtype(), load(&fixture("views.pt")), load(&fixture("list.pt")), load(&fixture("tensor.pt"))]
    {
        lab.save("a.pth", &update);
        assert_eq!((lab.load("a.pth").layout(), lab.load("a.pth")), (update.layout(), update));
    }
}

#[test]
fn what_is_no_state_dict_is_refused_with_advice() {
    for (name, words) in [
        ("module.pt", &["torch.save(model.state_dict()"][..]),
        ("two-models.pt", &["\"ema\"", "weights_only=True)[\"model\"]"]),
        ("sparse.pt", &["\"w\"", "dense"]),
        ("negated.pt", &["\"w\"", "dense"]),
        ("complex.pt", &["\"w\"", "ComplexFloat", "not supported"]),
    ] {
        refused(name, fs::read(fixture(name)).unwrap(), words);
    }
    let w = view(b"K\x00", b"", b"");
    refused(
        "a.pt",
        checkpoint(&[b"}(U\x01w", &w[..], b"U\x04stepK\x07u"].concat()),
        &["\"step\"", "is_tensor"],
    );
    refused("a.pt", checkpoint(&[b"}U\x06critic}U\x01w", &w[..], b"ss"].concat()), &["[\"critic\"]"]);
    refused("a.pt", checkpoint(&[b"}K\x00", &w[..], b"s"].concat()), &["not a string"]);
    refused("a.pt", checkpoint(&[b"}(U\x01w", &w[..], b"U\x01w", &w, b"u"].concat()), &["two tensors"]);
    refused("a.pt", checkpoint(b"}"), &["no tensors"]);
}

#[test]
fn no_code_runs() {
    // Python would make this folder, and a refusal is checked to leave no trace.
    refused("a.pt", checkpoint(b"cos\nmkdir\nU\x03ran\x85R"), &["running its code"]);
}

#[test]
fn views_stay_inside_their_storage() {
    let (zero, one, most) = (&b"K\x00"[..], &b"K\x01"[..], &b"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f"[..]);
    let lab = Lab::new();
    lab.write("a.pt", checkpoint(&view(one, b"K\x02", b"K\x02")));
    assert_eq!(values(&lab.load("a.pt")), [2.0, 4.0]);
    for pickle in [
        view(b"K\x02", b"K\x02", b"K\x02"),
        view(zero, b"K\x05", one),
        view(b"K\x03", b"K\x02", b"J\xff\xff\xff\xff"),
        view(most, one, one),
        view(most, &most.repeat(9), &most.repeat(9)),
        view(zero, b"K\x02", b""),
    ] {
        refused("a.pt", checkpoint(&pickle), &["outside its storage"]);
    }
    refused("a.pt", checkpoint(&view(zero, b"J\0\0\0\x10", zero)), &["repeat"]);
    refused("a.pt", checkpoint(&view(zero, &one.repeat(65), &one.repeat(65))), &["65 axes"]);
    refused(
        "a.pt",
        archive(Stored, &[("m/data.pkl", &[&view(zero, one, one)[..], b"."].concat())]),
        &["missing"],
    );
}

#[test]
fn pickles_that_would_swell_or_recurse_are_refused() {
    refused("a.pt", checkpoint(&b"]".repeat(5_000_000)), &["limit"]);
    refused("a.pt", checkpoint(&[&b"N"[..], &b"\x85".repeat(1_000_000)].concat()), &["not a tensor"]);
    refused("a.pt", checkpoint(b"]q\x00h\x00a"), &["not a tensor"]);
    refused("a.pt", checkpoint(b"X\xff\xff\xff\xff"), &["cut short"]);
    let repeated = [b"](", &view(b"K\x00", b"", b"")[..], b"q\x00", &b"h\x00".repeat(200_000), b"e"].concat();
    refused("a.pt", checkpoint(&repeated), &["100000 tensors"]);
}

#[test]
fn damage_to_a_pickle_never_panics() {
    let (lab, file) = (Lab::new(), fs::read(fixture("legacy.pt")).unwrap());
    let loads = |bytes: &[u8]| {
        lab.write("file", bytes);
        TensorFile::open(&lab.path("file")).and_then(|file| file.read()).is_ok()
    };
    for at in 0..file.len() {
        assert!(!loads(&file[..at]), "cut at {at}");
        loads(&[&file[..at], &[b"\0\xfft(RQsh"[at % 8]], &file[at + 1..]].concat());
    }
}
