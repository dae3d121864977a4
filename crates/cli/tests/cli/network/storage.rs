//! Ledgers and spools on disks that would lose them, or cannot hold them.

use std::process::Command;

use super::SUM;
use super::sites::{Process, Sites};

/// Runs the command after `setup`, in a mount namespace of its own.
fn contained<'a>(sites: &'a Sites, name: &str, setup: &str, args: &str) -> Process<'a> {
    let (inner, mut command) =
        (sites.lab.command_after(&format!("set -e; {setup}"), args), Command::new("unshare"));
    command.arg("-Urm").arg(inner.get_program()).args(inner.get_args()).current_dir(sites.lab.path(""));
    sites.spawn(name, command)
}

fn has_namespaces() -> bool {
    let mounts = Command::new("unshare").args(["-Urm", "mount", "-t", "tmpfs", "none", "/tmp"]).status();
    mounts.is_ok_and(|status| status.success())
}

#[test]
fn a_ledger_that_would_be_lost_is_refused() {
    if !has_namespaces() {
        return eprintln!("skipped: this system allows no mount namespaces");
    }
    let sites = Sites::new(SUM, 2, 1);
    let join = |setup: &str, key: &str, more: &str| {
        contained(
            &sites,
            "o0",
            setup,
            &format!("{} {more}", sites.join_args(0).replace("f/party-0.key", key)),
        )
    };
    let alone = "mkdir -p run; touch run/key; mount --bind f/party-0.key run/key";
    join(alone, "run/key", "").fails(2, &["mounted by itself", "--ledger"]);
    join(&format!("{alone}; ln -s run/key link"), "link", "").fails(2, &["mounted by itself"]);
    let read_only = "mkdir secrets; cp -p f/party-0.key secrets; mount --bind secrets secrets; mount -o remount,bind,ro secrets";
    join(read_only, "secrets/party-0.key", "").fails(2, &["Read-only", "--ledger"]);
    let memory = "mount -t tmpfs none /dev/shm; cp -p f/party-0.key /dev/shm";
    join(memory, "/dev/shm/party-0.key", "").fails(2, &["in memory", "--ledger"]);
    join(memory, "f/party-0.key", "--ledger /dev/shm/new/folder").fails(2, &["in memory"]);

    // A lasting folder mends it, and a ledger that exists opens wherever it is.
    let kept = join(alone, "run/key", "--ledger kept");
    sites.expect(sites.join([1]).into_iter().chain([kept]).chain(sites.serve("")), 0.5);
    std::fs::remove_file(sites.lab.path("o0.npz")).unwrap();
    join(&format!("{alone}; mv kept/* run"), "run/key", "").fails(2, &["each id is used once"]);
}

#[test]
fn a_containers_own_files_keep_the_ledger_only_of_a_key_among_them() {
    let sites = Sites::new(SUM, 2, 1);
    let overlay =
        "mkdir -p upper work root; mount -t overlay -o lowerdir=f,upperdir=upper,workdir=work none root";
    if !has_namespaces() || contained(&sites, "probe", overlay, "--version").status() != Some(0) {
        return eprintln!("skipped: this system allows no overlays");
    }
    let args = sites.join_args(0);
    contained(&sites, "o0", overlay, &format!("{args} --ledger root/ledger"))
        .fails(2, &["belongs to the container"]);
    let inside = contained(&sites, "o0", overlay, &args.replace("f/party-0.key", "root/party-0.key"));
    sites.expect(sites.join([1]).into_iter().chain([inside]).chain(sites.serve("")), 0.5);
}

#[test]
fn a_spool_that_cannot_hold_the_uploads_is_refused_before_anything_is_spent() {
    // The uploads exceed the server's 64 MiB.
    let sites = Sites::new(SUM, 2, 5_000_000);
    let args = sites.serve_args().replace("--output server.npz", "--spool spool");
    sites.spawn("server", sites.lab.command(&args)).fails(2, &["spool", "No such file"]);
    std::fs::create_dir(sites.lab.path("spool")).unwrap();

    let refuses = |server: Process, words| {
        sites.join(0..2).into_iter().for_each(|party| _ = party.fails(3, &["the server gave up", words]));
        server.fails(2, &[words, "--spool"]);
    };
    refuses(sites.spawn("server", sites.lab.command_after("ulimit -f 64", &args)), "`ulimit -f` allows 0 MB");
    if has_namespaces() {
        refuses(contained(&sites, "server", "mount -t tmpfs -o size=2m none spool", &args), "room for 2 MB");
    }
    sites.expect(sites.join(0..2).into_iter().chain(sites.serve("--spool spool")), 0.5);
}
