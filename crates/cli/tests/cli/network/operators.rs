//! Logs, metrics, and what strangers can do to a site.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use super::SUM;
use super::sites::{FILE, Sites, until};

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
    let sites = Sites::new(SUM, 2, 1);
    let parties =
        [0, 1].map(|party| sites.join_with(party, |args| args + " --log debug --log-json --weight 987654"));
    sites.expect(sites.serve("").into_iter().chain(parties), 0.5);
    let read = |name| std::fs::read_to_string(sites.lab.path(name)).unwrap();
    let (log, key) = (read("o0.stderr"), read("f/party-0.key"));
    let entries: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(entries.iter().any(|entry| entry["message"] == "finished" && entry["span"]["id"] == "one"));
    assert!(!log.contains(key.trim().rsplit(':').next().unwrap()) && !log.contains("987654"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_site_listens_on_its_address_alone() {
    for (shape, party_listens) in [(SUM, false), (super::PEERS, true)] {
        let sites = Sites::new(shape, 5, 1);
        let party = sites.join_with(0, |args| args + " --log info");
        until(|| party.said("stderr").contains("waiting").then_some(()));
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", party.child.id())).unwrap();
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
