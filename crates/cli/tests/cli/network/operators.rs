//! Logs, metrics, and what strangers can do to a site.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use hushsum::DType;
use serde_json::Value;

use super::sites::{FILE, Sites, until};
use super::{RELAY, SUM};
use crate::lab::{safetensors, vector};

fn scrape(address: &str, metric: &str) -> Option<u64> {
    let (mut socket, mut page) = (TcpStream::connect(address).ok()?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n").ok()?;
    socket.read_to_string(&mut page).ok()?;
    page.lines().find_map(|line| line.strip_prefix(metric)?.trim().parse().ok())
}

#[test]
fn strangers_hold_few_places_and_keep_no_member_out() {
    let sites = Sites::new(SUM, 3, 1000);
    let metrics = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    sites.edit(FILE, "[server]", &format!("[server]\nmetrics = \"{metrics}\""));
    let server = sites.serve("").unwrap();
    let address = sites.federation().server().unwrap().address.clone().unwrap();
    let knock = |index: usize| {
        let mut socket = until(|| TcpStream::connect(&address).ok());
        // Nothing, or the start of a long handshake.
        _ = socket.write_all(if index.is_multiple_of(2) {
            b""
        } else {
            b"\x16\x03\x01\x40\x00\x01\x00\xff\xff"
        });
        socket
    };
    let mut strangers: Vec<TcpStream> = (0..400).map(knock).collect();
    until(|| scrape(&metrics, "hushsum_refused_connections_total").filter(|&refused| refused >= 400 - 259));
    assert!(matches!(strangers[0].read(&mut [0]), Ok(0) | Err(_)));
    strangers[398].set_nonblocking(true).unwrap();
    assert_eq!(strangers[398].read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    let first = sites.join([0]);
    until(|| scrape(&metrics, "hushsum_connections").filter(|&connections| connections == 1));
    sites.expect(sites.join(1..3).into_iter().chain(first).chain([server]), 1.0);
}

#[test]
fn logs_are_structured_and_hold_no_secret() {
    const MARKER: f64 = 0.123_456_789_012_345;
    let bytes = MARKER.to_le_bytes();
    let spellings = [
        "1234567890".into(),
        MARKER.to_bits().to_string(),
        bytes.map(|byte| byte.to_string()).join(", "),
        bytes.map(|byte| format!("{byte:02x}")).concat(),
        bytes.escape_ascii().to_string(),
    ];
    for (shape, parties, weight) in [(SUM, 2, "--weight 987654"), (RELAY, 4, "")] {
        let (sites, logs) = (Sites::new(shape, parties, 1), "--log debug --log-json");
        let join = |party| {
            sites.lab.save(&format!("p{party}.npz"), &vector(DType::Float64, &[MARKER]));
            sites.join_with(party, |args| format!("{args} {logs} {weight}"))
        };
        let processes: Vec<_> = (0..parties).map(join).chain(sites.serve(logs)).collect();
        processes.into_iter().for_each(|process| _ = process.succeeds());
        let read = |name: String| std::fs::read_to_string(sites.lab.path(&name)).unwrap();
        for (site, key) in [("o0", "party-0"), ("server", "server")] {
            let (log, key) = (read(format!("{site}.stderr")), read(format!("f/{key}.key")));
            let mut entries: Vec<Value> =
                log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert!(
                entries.iter().any(|entry| entry["message"] == "finished" && entry["span"]["id"] == "one")
            );
            // The digits of a time can be anything.
            for entry in &mut entries {
                (entry["timestamp"], entry["elapsed_s"]) = (Value::Null, Value::Null);
            }
            let log = Value::from(entries).to_string();
            let secrets = [key.trim().rsplit(':').next().unwrap(), "987654"];
            for secret in spellings.iter().map(String::as_str).chain(secrets) {
                assert!(
                    !log.contains(Value::from(secret).to_string().trim_matches('"')),
                    "{secret} in {log}"
                );
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let sites = Sites::new(SUM, 2, 1);
    let spawn = |name, args: String| {
        sites.spawn(name, sites.lab.command_after("exec 2>/dev/full", &(args + " --log info")))
    };
    let mute = [spawn("server", sites.serve_args()), spawn("o0", sites.join_args(0))];
    sites.expect(mute.into_iter().chain(sites.join([1])), 0.5);
}

#[test]
fn a_full_pipe_on_standard_error_holds_up_neither_the_round_nor_the_exit() {
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(&[0; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&pipe, false).unwrap();

    let sites = Sites::new(SUM, 2, 1);
    let spawn = |name, args: String| {
        let mut command = sites.lab.command_after("exec 2>&0 </dev/null", &(args + " --log debug"));
        command.stdin(pipe.try_clone().unwrap());
        sites.spawn(name, command)
    };
    let blocked = [spawn("server", sites.serve_args()), spawn("o0", sites.join_args(0))];
    sites.expect(blocked.into_iter().chain(sites.join([1])), 0.5);
    assert_eq!(spawn("o0", sites.join_args(0)).status(), Some(2));
}

#[cfg(target_os = "linux")]
#[test]
fn a_site_dumps_no_core_and_listens_on_its_address_alone() {
    for (shape, party_listens) in [(SUM, false), (super::PEERS, true)] {
        let sites = Sites::new(shape, 5, 1);
        let party = sites.join_with(0, |args| args + " --log info");
        until(|| party.said("stderr").contains("waiting").then_some(()));
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", party.child.id())).unwrap();
        assert!(
            limits.lines().any(|line| line.split_whitespace().eq("Max core file size 0 0 bytes".split(' ')))
        );
        // Only root can look into a process that cannot be dumped.
        let Ok(descriptors) = std::fs::read_dir(format!("/proc/{}/fd", party.child.id())) else { continue };
        let owned: Vec<_> = descriptors.flatten().filter_map(|entry| entry.path().read_link().ok()).collect();
        let tables = ["tcp", "tcp6"]
            .map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
            .concat();
        let rows = tables.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        let listening =
            rows.filter(|row| row[3] == "0A" && owned.contains(&format!("socket:[{}]", row[9]).into()));
        let port = |address: &String| address.rsplit(':').next().unwrap().parse::<u16>().unwrap();
        let expected = sites.federation().members()[0]
            .address
            .as_ref()
            .map(|address| format!("0100007F:{:04X}", port(address)));
        assert_eq!(expected.is_some(), party_listens);
        assert_eq!(listening.map(|row| row[1].to_string()).collect::<Vec<_>>(), Vec::from_iter(expected));
    }
}

#[test]
fn a_sites_metadata_stays_out_of_the_result_and_its_weight_out_of_its_arguments() {
    let sites = Sites::new(SUM, 2, 1);
    let tensor = r#""w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}"#;
    let header = format!(r#"{{"__metadata__":{{"format":"pt","ward":"oncology"}},{tensor}}}"#);
    sites.lab.write("p0.safetensors", safetensors(&header, &[0; 4]));
    let join = |weight| {
        let mut command = sites.lab.command(&sites.join_args(0).replace(".npz", ".safetensors"));
        command.env("HUSHSUM_WEIGHT", weight);
        sites.spawn("o0", command)
    };
    join("many").fails(2, &["HUSHSUM_WEIGHT", "whole number"]);
    let heavy = join("3");
    sites.expect(sites.join([1]).into_iter().chain(sites.serve("")), 0.25);
    heavy.succeeds();
    let result =
        String::from_utf8_lossy(&std::fs::read(sites.lab.path("o0.safetensors")).unwrap()).into_owned();
    assert!(result.contains(r#"{"format":"pt"}"#) && !result.contains("oncology"));
}

#[test]
fn a_server_that_cannot_store_a_sum_quotes_none_of_it() {
    let sites = Sites::new("--rule sum", 2, 1);
    (0..2).for_each(|party| {
        sites.lab.save(&format!("p{party}.npz"), &vector(DType::Uint8, &[123.0 + 10.0 * party as f64]))
    });
    let parties = sites.join(0..2);
    sites.serve("").unwrap().fails(2, &["does not fit"]);
    for party in parties {
        let report = party.fails(3, &["the server gave up", "\"w\" does not fit"]);
        assert!(!report["error"].as_str().unwrap().contains("256"));
    }
}
