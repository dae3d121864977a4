//! State machines, as Python and Flower drive them, against the real first messages of the released version.

use hushsum::sum::{Absence, Refusal, Server};
use hushsum::{AggregationError, Envelope, Error, Machine, Time};
use hushsum_harness::case;
use hushsum_sim::network::{Network, instant};

use crate::released;

/// The same message from each of the peers.
fn from(peers: std::ops::Range<usize>, bytes: &[u8]) -> Vec<Envelope> {
    peers.map(|peer| Envelope { peer, bytes: bytes.into() }).collect()
}

/// What a machine ends with if it receives these messages, and then nothing.
fn outcome_after<M: Machine>(mut machine: M, mut inbox: Vec<Envelope>) -> (Time, Result<M::Output, Error>) {
    let mut now = Time::ZERO;
    loop {
        machine.receive(now, std::mem::take(&mut inbox));
        machine.send_all();
        match machine.outcome() {
            Some(outcome) => return (now, outcome),
            None => now = machine.deadline().unwrap(),
        }
    }
}

#[track_caller]
fn assert_refusal<T>(outcome: Result<T, Error>, expected: impl Into<Error>) {
    let error = outcome.err().unwrap();
    assert_eq!(error, expected.into());
    assert!(error.to_string().contains("the releases of hushsum differ"), "{error}");
}

#[test]
fn a_client_and_a_server_refuse_an_earlier_version_at_once() {
    let [client, server] = ["party 0 opens", "the server opens"].map(|label| released("mean", label));
    let (when, outcome) = outcome_after(case("mean").client(0), from(4..5, &server));
    assert_refusal(outcome, Refusal::OtherVersion);
    let (then, outcome) = outcome_after(Server::new(case("mean").sum()), from(0..4, &client));
    assert_refusal(outcome, AggregationError::OtherVersion { parties: vec![0, 1, 2, 3] });
    assert_eq!([when, then], [Time::ZERO; 2]);
}

#[test]
fn a_sum_goes_on_without_one_earlier_client_and_says_why() {
    let (case, mut server) = (case("mean"), Server::new(case("mean").sum()));
    server.receive(Time::ZERO, from(0..1, &released("mean", "party 0 opens")));
    let mut clients = [1, 2, 3].map(|party| (party, case.client(party)));
    for _ in 0..5 {
        let outbox = server.send_all();
        for (party, client) in &mut clients {
            let own = outbox.iter().filter(|envelope| envelope.peer == *party);
            client
                .receive(Time::ZERO, own.map(|envelope| Envelope { peer: 4, ..envelope.clone() }).collect());
            let sent = client.send_all().into_iter();
            server.receive(Time::ZERO, sent.map(|envelope| Envelope { peer: *party, ..envelope }).collect());
        }
    }
    assert_eq!(server.outcome().unwrap().unwrap().absent, [(0, Absence::OtherVersion)]);
}

#[test]
fn a_party_names_the_peers_of_an_earlier_version() {
    let hellos = from(0..2, &released("sign", "party 0 opens"));
    let (_, outcome) = outcome_after(case("sign").party(3), hellos);
    assert_refusal(outcome, AggregationError::OtherVersion { parties: vec![0, 1] });
}

#[test]
fn a_committee_goes_on_without_one_earlier_party() {
    let (case, hello, mut network) = (case("counts"), released("sign", "party 0 opens"), Network::default());
    (0..4).for_each(|party| network.add(0, move || Ok(case.party(party))));
    let run = network.run(
        &mut |transit| {
            if transit.from == 0 {
                transit.bytes.clone_from(&hello);
            }
            instant(transit)
        },
        &mut |_| true,
    );
    run.outcomes.into_iter().skip(1).for_each(|outcome| assert_eq!(outcome.unwrap().unwrap().excluded, [0]));
}
