//! Every dtype through every format.

use std::fs;

use hushsum::{DType, Update};
use hushsum_files::TensorFile;
use strum::VariantArray;

use crate::lab::*;

/// What NumPy put in the fixtures.
pub fn counting(dtype: DType) -> hushsum::Tensor {
    let value = |index: u8| f64::from(if dtype == DType::Bool { index % 2 } else { index });
    tensor(dtype, &[2, 3, 4], &(0..24).map(value).collect::<Vec<_>>())
}

pub fn every_dtype() -> Update {
    Update::new(DType::VARIANTS.iter().map(|&dtype| (dtype.to_string(), counting(dtype)))).unwrap()
}

#[test]
fn files_from_python_are_read() {
    for name in
        ["dtypes.safetensors", "dtypes.npz", "deflated.npz", "fortran.npz", "big-endian.npz", "zip64.npz"]
    {
        assert_eq!(load(&fixture(name)), every_dtype(), "{name}");
        assert_eq!(TensorFile::open(&fixture(name)).unwrap().layout(), every_dtype().layout(), "{name}");
    }
    for name in ["version-1.npy", "version-2.npy", "version-3.npy", "strided.npy", "big-endian.npy"] {
        assert_eq!(load(&fixture(name)), counting(DType::Float32).into(), "{name}");
    }
}

#[test]
fn written_files_are_read_by_other_libraries() {
    let lab = Lab::new();
    lab.save("all.safetensors", &every_dtype());
    let (ours, theirs) = (fs::read(lab.path("all.safetensors")), fs::read(fixture("dtypes.safetensors")));
    let [ours, theirs] =
        [&ours, &theirs].map(|file| ::safetensors::SafeTensors::deserialize(file.as_ref().unwrap()));
    let (ours, theirs) = (ours.unwrap(), theirs.unwrap());
    assert!(theirs.iter().all(|(name, tensor)| ours.tensor(name).unwrap() == tensor));

    lab.save("one.npy", &counting(DType::Float32).into());
    let [ours, theirs] = [lab.path("one.npy"), fixture("version-1.npy")].map(ndarray_npy::read_npy);
    let ours: ndarray::Array3<f32> = ours.unwrap();
    assert_eq!(ours, theirs.unwrap());
}

#[test]
fn tensors_share_the_buffer_of_their_file() {
    for name in ["dtypes.safetensors", "dtypes.npz"] {
        let update = load(&fixture(name));
        let [first, second] =
            ["int64", "uint8"].map(|name| update.get(name).unwrap().bytes().as_ptr().addr());
        assert!((first.abs_diff(second) as u64) < fs::metadata(fixture(name)).unwrap().len(), "{name}");
    }
}

#[test]
fn every_dtype_goes_through_every_rule_and_format() {
    // The inputs, and the results in the order of `RULES`.
    let (inputs, results) = ([0.0, 1.0, 0.0, 0.0, 0.0], [1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    for (rule, result) in RULES.into_iter().zip(results) {
        // All parties hold 1 in a second place, except for a sum, which bool could not hold.
        let second = if rule == "sum" { 0.0 } else { 1.0 };
        let dtypes = || DType::VARIANTS.iter();
        let all = |value: f64| {
            Update::new(dtypes().map(|&dtype| (dtype.to_string(), tensor(dtype, &[2], &[value, second]))))
                .unwrap()
        };
        for format in ["safetensors", "npz"] {
            let lab = Lab::new();
            lab.run(&format!("simulate {rule} {} -o out.{format}", lab.save_all(format, &inputs.map(all))));
            let out = lab.load(&format!("out.{format}"));
            assert_eq!(out.layout(), all(0.0).layout());
            for (name, tensor) in out.iter() {
                let fraction = rule.ends_with("mean") && tensor.dtype().is_float();
                let [first, last] = tensor.to_floats()[..] else { unreachable!() };
                assert!(
                    (first - if fraction { 0.2 } else { result }).abs() < 1e-3,
                    "{rule}, {name}: {first}"
                );
                assert_eq!(last, second, "{rule}, {name}");
            }
        }
    }
}

#[test]
fn every_dtype_goes_through_npy() {
    for &dtype in DType::VARIANTS {
        let (lab, update) = (Lab::new(), Update::from(counting(dtype)));
        lab.save("in.npy", &update);
        for rule in ["mean", "median"] {
            lab.run(&format!("simulate {rule} in.npy in.npy in.npy in.npy -o out.npy"));
            assert_eq!(lab.load("out.npy"), update, "{rule}, {dtype}");
        }
    }
}

#[test]
fn formats_mix_and_the_extension_picks_the_output() {
    let lab = Lab::new();
    for (format, update) in FORMATS.iter().zip(holding(&[1.0, 2.0, 6.0])) {
        lab.save(&format!("in.{format}"), &update);
    }
    for (format, start, name) in
        [("NPY", &b"\x93NUMPY"[..], "arr_0"), ("npz", b"PK", "w"), ("safetensors", b"", "w")]
    {
        let out = format!("out.{format}");
        lab.run(&format!("simulate mean in.npy in.npz in.safetensors -o {out}"));
        assert!(fs::read(lab.path(&out)).unwrap().starts_with(start));
        assert_eq!(lab.load(&out).get(name).unwrap().to_floats(), [3.0]);
    }
}

#[test]
fn the_contents_tell_the_format() {
    let lab = Lab::new();
    fs::copy(fixture("dtypes.npz"), lab.path("archive.safetensors")).unwrap();
    assert_eq!(lab.load("archive.safetensors"), every_dtype());
    // These headers' lengths begin as a pickle and a zip archive do.
    for len in [0x0280, 0x4b50] {
        let header = r#"{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
        lab.write("model.bin", safetensors(&format!("{header:len$}"), &[7]));
        assert_eq!(lab.load("model.bin"), vector(DType::Uint8, &[7.0]));
    }
}

#[test]
fn names_come_back_unchanged() {
    let names = ["", "a/b/", "../up", "/root", "w.npy", "data.pkl", "größe 重み", "quote\"'\\", "\x1b[31m\n"];
    let update = Update::new(names.map(|name| (name, counting(DType::Int8)))).unwrap();
    let lab = Lab::new();
    for name in ["a.npz", "a.safetensors", "a.pt"] {
        lab.save(name, &update);
        assert_eq!(lab.load(name), update, "{name}");
    }
}

#[test]
fn a_model_of_zeros_is_no_zip_bomb() {
    let lab = Lab::new();
    let zeros = npy("{'descr': '<f4', 'fortran_order': False, 'shape': (4000000,), }", &vec![0; 16_000_000]);
    lab.write("zeros.npz", archive(zip::CompressionMethod::Deflated, &[("w.npy", &zeros)]));
    assert!(fs::metadata(lab.path("zeros.npz")).unwrap().len() < 16_000_000 / 900);
    assert!(lab.load("zeros.npz").get("w").unwrap().bytes()[..] == zeros[zeros.len() - 16_000_000..]);
}

#[test]
fn bfloat16_in_a_numpy_file_comes_with_a_note() {
    let lab = Lab::new();
    let files = lab.save_all("safetensors", &vec![vector(DType::Bfloat16, &[1.0]); 3]);
    for format in FORMATS {
        let output = lab.command(&format!("simulate mean {files} -o out.{format}")).output().unwrap();
        let noted = String::from_utf8(output.stderr).unwrap().contains("ml_dtypes.bfloat16");
        assert!(output.status.success() && noted == (format != "safetensors"), "{format}");
    }
}
