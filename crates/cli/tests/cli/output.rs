//! The output file appears whole or not at all, and harms nothing else.

use std::fs;

use hushsum::{DType, Update};
use serde_json::json;

use crate::lab::*;

/// Would exit with 3, if it ran.
const DOOMED: &str = "simulate mean --drop 0,1,2";

#[test]
fn an_unusable_output_is_refused_before_the_run() {
    let lab = Lab::new();
    let one = || tensor(DType::Float32, &[], &[1.0]);
    let files = lab.save_all("npz", &vec![Update::new([("__metadata__", one()), ("w", one())]).unwrap(); 4]);
    fs::create_dir(lab.path("folder.npz")).unwrap();
    for (output, complaint) in [
        ("out.csv", "must end in"),
        ("out.json", "must end in"),
        ("out.npz.index.json", "must end in"),
        ("absent/out/", "__metadata__"),
        ("absent/model.bin.index.json/x/y.pt", "cannot write"),
        (&format!("{}.npz", "n".repeat(252)), "too long"),
        (&format!("new/{}.bin.index.json", "n".repeat(238)), "invalid filename"),
        ("absent/out.npz", "cannot write"),
        ("p0.npz/out.npz", "cannot write"),
        ("new.npz/", "directory"),
        ("folder.npz", "directory"),
        ("out.npy", "holds one tensor"),
        ("out.safetensors", "__metadata__"),
    ] {
        lab.refuses(
            &format!("{DOOMED} {files} -o {output}"),
            &[output.trim_end_matches(".bin.index.json"), complaint],
        );
    }
    lab.fails(3, lab.command(&format!("{DOOMED} {files} -o out.npz")), &[]);
}

#[test]
fn an_input_is_never_overwritten() {
    let lab = Lab::new();
    let files = lab.save_all("npy", &holding(&[1.0, 2.0, 3.0]));
    lab.save("base.npy", &vector(DType::Float32, &[0.0]));
    fs::hard_link(lab.path("p2.npy"), lab.path("link.npy")).unwrap();
    for output in ["p0.npy", "./p1.npy", "link.npy", "base.npy"] {
        lab.refuses(&format!("simulate mean {files} --base base.npy -o {output}"), &["would overwrite"]);
    }
}

#[test]
#[cfg(unix)]
fn permissions_and_links_are_as_for_any_file() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let lab = Lab::new();
    let mode = || fs::metadata(lab.path("out.npy")).unwrap().permissions().mode() & 0o777;
    let set_mode = |mode| fs::set_permissions(lab.path("out.npy"), PermissionsExt::from_mode(mode)).unwrap();
    let run = |dim, output| format!("simulate mean --parties 3 --dim {dim} -o {output}");
    assert!(lab.command_after("umask 027", &run(1, "out.npy")).output().unwrap().status.success());
    assert_eq!(mode(), 0o640);

    set_mode(0o600);
    symlink("out.npy", lab.path("latest.npy")).unwrap();
    lab.run(&run(2, "latest.npy"));
    assert_eq!((mode(), lab.load("out.npy").layout().values()), (0o600, 2));
    assert_eq!(lab.listing(), ["latest.npy", "out.npy"]);

    symlink("first.npy", lab.path("next.npy")).unwrap();
    lab.run(&run(1, "next.npy"));
    assert!(lab.path("next.npy").is_symlink() && lab.path("first.npy").is_file());

    set_mode(0o400);
    lab.refuses(&run(3, "out.npy"), &["read-only"]);
}

#[test]
fn the_longest_names_work() {
    let lab = Lab::new();
    for name in [format!("{}.npy", "n".repeat(245)), format!("{}.npy", "n".repeat(251)), "n".repeat(255)] {
        lab.run(&format!("simulate mean --parties 3 --dim 2 -o {name}"));
        assert_eq!(lab.load(&name).layout().values(), 2);
    }
}

#[test]
#[cfg(unix)]
fn a_limit_on_the_size_of_files_is_met_before_the_run() {
    let lab = Lab::new();
    lab.write("out.npz", "an earlier result");
    for name in ["out.npz", "out.pt", "out/"] {
        let args = format!("{DOOMED} --parties 4 --dim 100000 -o {name}");
        lab.fails(2, lab.command_after("ulimit -f 64", &args), &[name, "cannot write", "ulimit -f"]);
    }
    assert_eq!(lab.text("out.npz"), "an earlier result");
}

#[test]
#[cfg(target_os = "linux")]
fn the_reserved_room_is_enough_and_has_no_name() {
    let lab = Lab::new();
    let awkward = |index: usize| {
        (format!("{index}{}", "\u{1}".repeat(index % 2 * 900)), tensor(DType::Uint16, &[1; 64], &[1.0]))
    };
    let update = Update::new((0..100).map(awkward)).unwrap();
    let plain =
        Update::new((0..999).map(|index| (index.to_string(), tensor(DType::Uint64, &[], &[1.0])))).unwrap();
    for update in [update, plain] {
        for name in ["out.safetensors", "out.npz", "out.pt"] {
            let output = hushsum_files::Output::new(&lab.path(name), &update.layout(), &[]).unwrap();
            assert_eq!(lab.listing(), [""; 0]);
            let open = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
            let mut own =
                open.filter(|open| fs::read_link(open).is_ok_and(|to| to.starts_with(lab.path(""))));
            let reserved = fs::metadata(own.next().unwrap()).unwrap().len();
            output.write(&update).unwrap();
            assert!(fs::metadata(lab.path(name)).unwrap().len() < reserved, "{name}");
            fs::remove_file(lab.path(name)).unwrap();
        }
    }
}

/// Runs a script with mounts of its own, in which `$0` is the command. Not every system allows that.
#[cfg(target_os = "linux")]
fn with_own_mounts(lab: &Lab, script: &str) -> Option<std::process::Command> {
    let unshared = |script: &str| {
        let mut command = std::process::Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", script, env!("CARGO_BIN_EXE_hushsum")]);
        command.current_dir(lab.path(""));
        command
    };
    let allowed = unshared("mount -t tmpfs none .").output().is_ok_and(|output| output.status.success());
    if !allowed {
        eprintln!("skipped: this system gives no mount namespaces");
    }
    allowed.then(|| unshared(script))
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_and_a_mounted_file_are_refused_before_the_run() {
    let lab = Lab::new();
    fs::create_dir(lab.path("disk")).unwrap();
    lab.write("out.npy", "an earlier result");
    for (mount, output, complaint) in [
        ("mount -t tmpfs -o size=64k none disk", "disk/out.npy", "No space left"),
        ("mount -t tmpfs -o size=64k none disk", "disk/out/", "No space left"),
        ("mount --bind out.npy out.npy", "out.npy", "mount its folder"),
    ] {
        let script = format!("{mount}; $0 {DOOMED} --parties 4 --dim 100000 -o {output}");
        let Some(command) = with_own_mounts(&lab, &script) else { return };
        lab.fails(2, command, &[output, complaint]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_proc_is_needed() {
    use std::os::unix::fs::PermissionsExt;

    let lab = Lab::new();
    let run = "$0 simulate mean --parties 3 --dim 2 -o";
    let script = format!(
        "mount -t tmpfs none /proc; umask 027; {run} new/; touch old.npy; chmod 604 old.npy; {run} old.npy"
    );
    let Some(mut command) = with_own_mounts(&lab, &script) else { return };
    assert!(command.output().unwrap().status.success());
    assert_eq!(lab.listing(), ["new", "old.npy"]);
    assert_eq!(lab.load("new"), lab.load("old.npy"));
    let mode = |name| fs::metadata(lab.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["new", "new/model.safetensors", "old.npy"].map(mode), [0o750, 0o640, 0o604]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_replaced_file_keeps_its_access_control_list_and_gains_none() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    // The owner and user 12345 may read and write; the group, and everyone else, nothing.
    let entry = |tag: u16, allowed: u16, id: u32| {
        [&tag.to_le_bytes()[..], &allowed.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    let entries = [entry(1, 6, !0), entry(2, 6, 12345), entry(4, 0, !0), entry(16, 6, !0), entry(32, 0, !0)];
    let acl = [2u32.to_le_bytes().into(), entries.concat()].concat();
    let lab = Lab::new();
    ["with.npy", "without.npy"].iter().for_each(|name| lab.write(name, ""));
    let set =
        |name, kind| setxattr(lab.path(name), format!("system.posix_acl_{kind}"), &acl, XattrFlags::empty());
    if set("with.npy", "access").is_err() {
        return eprintln!("skipped: this file system has no access control lists");
    }
    let after_a_run = |name| {
        lab.run(&format!("simulate mean --parties 3 --dim 1 -o {name}"));
        let mut found = [0; 100];
        getxattr(lab.path(name), "system.posix_acl_access", &mut found[..])
            .ok()
            .map(|len| found[..len].to_vec())
    };
    assert_eq!(after_a_run("with.npy").as_ref(), Some(&acl));
    set("", "default").unwrap();
    assert_eq!(after_a_run("without.npy"), None);
}

#[test]
fn only_metadata_that_is_nobodys_secret_is_kept() {
    let lab = Lab::new();
    for site in ["a", "b", "c"] {
        let header = json!({
            "__metadata__": {"format": "pt", "architecture": "mlp", "site": site, format!("note-{site}"): "x"},
            "w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        });
        lab.write(site, safetensors(&header.to_string(), &[1]));
    }
    lab.save("bare.npz", &vector(DType::Uint8, &[1.0]));
    for (files, kept) in
        [("a b c", json!({"format": "pt", "architecture": "mlp"})), ("bare.npz a a", json!({"format": "pt"}))]
    {
        lab.run(&format!("simulate mean {files} -o out.safetensors"));
        let file = fs::read(lab.path("out.safetensors")).unwrap();
        assert_eq!(json!(::safetensors::SafeTensors::read_metadata(&file).unwrap().1.metadata()), kept);
    }
}

#[test]
fn a_list_of_arrays_keeps_its_order() {
    let lab = Lab::new();
    let scalar = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (), }", &[1]);
    let names = ["arr_8.npy", "arr_9.npy", "arr_10.npy"];
    lab.write("list.npz", archive(zip::CompressionMethod::Stored, &names.map(|name| (name, &scalar[..]))));
    lab.run("simulate mean list.npz list.npz list.npz -o out.npz");
    let written = zip::ZipArchive::new(fs::File::open(lab.path("out.npz")).unwrap()).unwrap();
    assert!(written.file_names().map(Result::unwrap).eq(names));
}
