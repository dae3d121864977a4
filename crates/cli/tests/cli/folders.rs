//! Hugging Face folders, and checkpoints in shards.

use std::fs;

use hushsum::{DType, Update};
use serde_json::{Value, json};

use crate::lab::*;

pub const INDEX: &str = "model.safetensors.index.json";
const NAMES: [&str; 3] = ["a", "b", "c"];

fn part(names: &[&str], value: f64) -> Update {
    let named =
        |&name: &&str| (name.to_owned(), tensor(DType::Float32, &[2], &[value, name.as_bytes()[0].into()]));
    Update::new(names.iter().map(named)).unwrap()
}

pub fn model(value: f64) -> Update {
    part(&NAMES, value)
}

/// Saves a folder as `save_pretrained` does, with this many tensors to a shard.
pub fn save_folder(lab: &Lab, folder: &str, whole: &str, per_shard: usize, value: f64) {
    fs::create_dir_all(lab.path(folder)).unwrap();
    lab.write(&format!("{folder}/config.json"), r#"{"model_type": "toy"}"#);
    lab.write(&format!("{folder}/tokenizer.json"), "the tokenizer");
    if per_shard == NAMES.len() {
        return lab.save(&format!("{folder}/{whole}"), &model(value));
    }
    let ((stem, extension), mut map) = (whole.split_once('.').unwrap(), json!({}));
    for (shard, names) in NAMES.chunks(per_shard).enumerate() {
        let file = format!("{stem}-{:05}-of-{:05}.{extension}", shard + 1, NAMES.len().div_ceil(per_shard));
        lab.save(&format!("{folder}/{file}"), &part(names, value));
        names.iter().for_each(|&name| map[name] = file.clone().into());
    }
    lab.write(
        &format!("{folder}/{whole}.index.json"),
        json!({"metadata": {}, "weight_map": map}).to_string(),
    );
}

/// The folders `one`, `two` and `three`, in that many shards. Their mean is `model(3.0)`.
pub fn save_parties(lab: &Lab) {
    for (folder, per_shard, value) in [("one", 3, 1.0), ("two", 2, 2.0), ("three", 1, 6.0)] {
        save_folder(lab, folder, "model.safetensors", per_shard, value);
    }
}

fn parties() -> Lab {
    let lab = Lab::new();
    save_parties(&lab);
    lab
}

fn notes(lab: &Lab, args: &str) -> String {
    let output = lab.command(args).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{args}: {said}");
    said
}

#[test]
fn parties_shard_as_they_like_and_the_output_is_like_the_first() {
    let lab = parties();
    for (inputs, output, folder, like) in [
        ("one two three", "a", "a", "one"),
        ("two three one/model.safetensors", "b/", "b", "two"),
        ("three/model.safetensors.index.json one two", "v1.5", "v1.5", "three"),
        ("two one three", "c/model.safetensors.index.json", "c", "two"),
    ] {
        assert_eq!(notes(&lab, &format!("simulate mean {inputs} -o {output}")), "");
        assert_eq!(
            (lab.load(output), lab.listing_of(folder)),
            (model(3.0), lab.listing_of(like)),
            "{output}"
        );
    }
    let [ours, theirs] =
        ["b", "two"].map(|folder| lab.text(&format!("{folder}/{INDEX}")).parse::<Value>().unwrap());
    assert_eq!(ours, json!({"metadata": {"total_size": 24}, "weight_map": theirs["weight_map"]}));
    lab.run("simulate median one two three three three --base two -o whole.npz");
    assert_eq!(lab.load("whole.npz"), model(6.0));
    assert_eq!(lab.report("plan mean --parties 3 --like three")["dim"], 6);
    lab.run("init f --rule mean --parties 3");
    assert!(lab.run("check f/federation.toml --like three").contains("6 values"));
}

#[test]
fn other_usual_names_are_kept() {
    for whole in ["pytorch_model.bin", "adapter_model.safetensors", "diffusion_pytorch_model.safetensors"] {
        for per_shard in [2, 3] {
            let lab = Lab::new();
            save_folder(&lab, "in", whole, per_shard, 1.0);
            lab.run("simulate mean in in in -o out");
            assert_eq!((lab.load("out"), lab.listing_of("out")), (model(1.0), lab.listing_of("in")));
        }
    }
}

#[test]
fn a_folder_is_read_as_a_loader_would_unless_that_is_in_doubt() {
    let lab = parties();
    save_folder(&lab, "two", "pytorch_model.bin", 3, 9.0);
    assert_eq!(lab.load("two"), model(2.0));
    // An index whose shards are gone is what is left of an earlier save.
    fs::copy(lab.path("two").join(INDEX), lab.path("one").join(INDEX)).unwrap();
    assert_eq!(lab.load("one"), model(1.0));

    lab.save("three/model.safetensors", &model(9.0));
    lab.refuses("plan mean --parties 3 --like three", &["both model.safetensors and", INDEX]);
    lab.save("one/adapter_model.safetensors", &model(9.0));
    lab.refuses("plan mean --parties 3 --like one", &["both", "adapter_model.safetensors"]);
}

#[test]
#[cfg(unix)]
fn links_into_the_hubs_cache_are_read_and_never_written_through() {
    let lab = parties();
    for folder in ["snapshot", "out"] {
        fs::create_dir(lab.path(folder)).unwrap();
    }
    fs::create_dir(lab.path("blobs")).unwrap();
    for (blob, name) in lab.listing_of("two").iter().enumerate() {
        fs::copy(lab.path("two").join(name), lab.path(&format!("blobs/{blob}"))).unwrap();
        for folder in ["snapshot", "out"] {
            std::os::unix::fs::symlink(format!("../blobs/{blob}"), lab.path(folder).join(name)).unwrap();
        }
    }
    lab.run("simulate mean snapshot one three -o new");
    assert!(lab.load("new") == model(3.0) && !lab.path("new/config.json").is_symlink());
    lab.run("simulate mean two one three -o out");
    assert_eq!([lab.load("out"), lab.load("snapshot")], [model(3.0), model(2.0)]);
}

#[test]
fn only_what_loaders_need_and_no_party_has_alone_comes_along() {
    let lab = parties();
    for folder in ["one", "two", "three"] {
        for private in ["optimizer.pt", "trainer_state.json", "training_args.bin", "README.md", "modeling.py"]
        {
            lab.write(&format!("{folder}/{private}"), "private");
        }
        lab.write(
            &format!("{folder}/config.json"),
            json!({"_name_or_path": folder, "layers": 2}).to_string(),
        );
    }
    lab.write("one/added_tokens.json", "a patient's name");
    lab.write("one/tokenizer.json", "a tokenizer with a patient's name");
    assert!(
        notes(&lab, "simulate mean one two three -o out")
            .contains("differ in tokenizer.json, added_tokens.json")
    );
    assert_eq!(lab.listing_of("out"), ["config.json", "model.safetensors"]);
    assert_eq!(lab.text("out/config.json").parse::<Value>().unwrap(), json!({"layers": 2}));

    save_folder(&lab, "base", "model.safetensors", 2, 0.0);
    lab.run("simulate mean one two three --base base -o out");
    assert_eq!(lab.text("out/tokenizer.json"), "the tokenizer");
}

#[test]
fn single_files_fill_a_folder_like_the_base_or_with_a_note() {
    let lab = parties();
    let files = lab.save_all("npz", &[1.0, 2.0, 6.0].map(model));
    lab.run(&format!("simulate mean {files} --base three -o like"));
    assert_eq!((lab.load("like"), lab.listing_of("like")), (model(3.0), lab.listing_of("three")));
    assert!(notes(&lab, &format!("simulate mean {files} -o bare")).contains("only the weights"));
    assert_eq!(lab.listing_of("bare"), ["model.safetensors"]);
}

#[test]
fn old_weights_go_and_all_other_files_stay() {
    let lab = parties();
    save_folder(&lab, "torch", "pytorch_model.bin", 2, 2.0);
    save_folder(&lab, "out", "model.safetensors", 3, 0.0);
    let own = ["notes.txt", "model-best.safetensors", "model-1-of-2.safetensors", "tokenizer.json"];
    own.iter().for_each(|name| lab.write(&format!("out/{name}"), "the user's"));
    for inputs in [
        "three one two",
        "two one three",
        "two three one",
        "one two three",
        "two one three",
        "torch one three",
    ] {
        let like = inputs.split(' ').next().unwrap();
        assert!(
            notes(&lab, &format!("simulate mean {inputs} -o out")).contains("keeps its own tokenizer.json")
        );
        let mut expected =
            [lab.listing_of(like), own[..3].iter().map(|&name| name.into()).collect()].concat();
        expected.sort();
        assert_eq!((lab.load("out"), lab.listing_of("out")), (model(3.0), expected), "{inputs}");
        assert!(own.iter().all(|name| lab.text(&format!("out/{name}")) == "the user's"));
    }
    // Under a name that no loader looks for, a single file is no rival to the index.
    lab.write("mean.safetensors", "the user's");
    lab.run("simulate mean two one three -o mean.safetensors.index.json");
    assert_eq!(
        (lab.load("mean.safetensors.index.json"), lab.text("mean.safetensors")),
        (model(3.0), "the user's".into())
    );
    assert!(!lab.path("config.json").exists());
}

#[test]
fn an_old_index_condemns_only_its_true_shards() {
    for (shard, left) in [("old.safetensors", "notes.txt"), ("notes.txt", "old.safetensors")] {
        let lab = parties();
        fs::create_dir(lab.path("out")).unwrap();
        lab.save("out/old.safetensors", &model(0.0));
        lab.write("out/notes.txt", "the user's");
        lab.write(
            &format!("out/{INDEX}"),
            json!({"weight_map": {"a": shard, "b": shard, "c": shard}}).to_string(),
        );
        lab.run("simulate mean one two three -o out");
        let stays = |name| lab.path("out").join(name).exists();
        assert_eq!([INDEX, left, shard].map(stays), [false, true, shard == "notes.txt"]);
    }
}

#[test]
fn a_folder_is_left_alone_by_a_run_that_fails_or_would_spoil_it() {
    let lab = parties();
    save_folder(&lab, "old", "model.safetensors", 2, 9.0);
    for output in ["old", "new"] {
        lab.fails(3, lab.command(&format!("simulate mean one two three one --drop 0,1,2 -o {output}")), &[]);
    }
    assert_eq!((lab.load("old"), lab.listing_of("old")), (model(9.0), lab.listing_of("two")));
    for output in
        ["one", "two/", "three", "two/model-00001-of-00002.safetensors", "one/model.safetensors.index.json"]
    {
        lab.refuses(&format!("simulate mean one two three -o {output}"), &["would overwrite"]);
    }
    save_folder(&lab, "adapter", "adapter_model.safetensors", 3, 0.0);
    lab.refuses("simulate mean one two three -o adapter", &["another model's adapter_model.safetensors"]);
    lab.save("other", &vector(DType::Float32, &[0.0]));
    lab.write("other/config.json", "{}");
    lab.refuses("simulate mean one two three -o other", &["another model's config.json"]);
    lab.refuses("simulate mean one two three -o absent/out", &["cannot write"]);
}

#[test]
#[cfg(unix)]
fn new_shards_are_as_private_as_the_old_weights() {
    use std::os::unix::fs::PermissionsExt;

    let lab = parties();
    lab.run("simulate mean one two three -o out");
    fs::set_permissions(lab.path("out/model.safetensors"), PermissionsExt::from_mode(0o600)).unwrap();
    lab.run("simulate mean two one three -o out");
    let shard = fs::metadata(lab.path("out/model-00002-of-00002.safetensors")).unwrap();
    assert_eq!(shard.permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_index_is_not_trusted() {
    let lab = parties();
    lab.save("two/folder", &model(0.0));
    fs::copy(lab.path("two/model-00001-of-00002.safetensors"), lab.path("two/x")).unwrap();
    fs::copy(lab.path("two/model-00002-of-00002.safetensors"), lab.path("two/y")).unwrap();
    fs::copy(lab.path("one/model.safetensors"), lab.path("two/all")).unwrap();
    let refused = |index: &[u8], words: &[&str]| {
        lab.write(&format!("two/{INDEX}"), index);
        assert!(lab.refuses("simulate mean one two three -o out", words).len() < 1000);
    };
    let map = |entries: &str| format!(r#"{{"weight_map": {{{entries}}}}}"#).into_bytes();
    let outside = lab.path("one/model.safetensors");
    for shard in [
        "../one/model.safetensors",
        outside.to_str().unwrap(),
        "..",
        "",
        "folder/model.safetensors",
        "..\\all",
    ] {
        let index = json!({"weight_map": {"a": shard, "b": shard, "c": shard}});
        refused(index.to_string().as_bytes(), &[INDEX, "not a plain file name"]);
    }
    refused(&map(r#""a": "x", "b": "x", "c": "gone""#), &["two/gone"]);
    refused(&map(r#""a": "x", "b": "x", "c": "y", "d": "y""#), &["two/y", "\"d\"", "does not hold"]);
    refused(&map(r#""a": "x", "c": "y""#), &["two/x", "\"b\"", "does not list"]);
    refused(&map(r#""a": "all", "b": "all", "c": "y""#), &["two/all", "\"c\"", "does not list"]);
    refused(&map(r#""a": "y", "a": "x", "b": "x", "c": "y""#), &["\"a\" twice"]);
    refused(&map(&format!(r#""a": "{INDEX}""#)), &["not a .safetensors"]);
    refused(&map(r#""a": "folder""#), &["directory"]);
    refused(&map(""), &["no tensors"]);
    refused(b"{}", &["weight_map"]);
    refused(b"\xff\xfe{\0}\0", &["UTF-8"]);
    let crowd: Vec<String> = (0..=1_000_000).map(|tensor| format!(r#""{tensor}":"x""#)).collect();
    refused(&map(&crowd.join(",")), &["more than 1000000 tensors"]);
    fs::File::create(lab.path("two").join(INDEX)).unwrap().set_len(1 << 40).unwrap();
    lab.refuses("plan mean --parties 3 --like two", &[INDEX, "limit"]);

    lab.write(
        &format!("two/{INDEX}"),
        [&b"\xef\xbb\xbf"[..], &map(r#""c": "y", "a": "x", "b": "x""#), b"\r\n"].concat(),
    );
    assert_eq!(lab.load("two"), model(2.0));
}
