//! Members that vanish, idle or stop half way.

use std::iter::repeat_with;
use std::sync::Arc;
use std::thread::scope;
use std::time::Duration;

use bytes::Bytes;
use hushsum::sum::{self, Absence, Round};
use hushsum::{Envelope, Machine, MemoryLedger, PROTOCOL_VERSION, Plan, Rng, Rule, Time, Update};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::impostor::{ID, Sites, aggregate, frames, patient};
use crate::driver::Driver;
use crate::link::frame::{Frame, Status};
use crate::link::{END_OF_TURN, Limits, Peer, Role};
use crate::message::Message;
use crate::terms::Terms;
use crate::transport::{Links, Network, POLL};
use crate::{Draft, Reason, Request, rendezvous};

const LONG: Duration = Duration::from_secs(20);

#[test]
fn a_member_whose_connection_is_lost_has_not_come() {
    for (rule, role, name, me, others) in
        [(Rule::Mean, Role::Collector, "server", 4, 1..4), (Rule::Median, Role::Peer, "party-0", 0, 1..3)]
    {
        let (sites, runtime) = (Sites::new(Draft::new(rule), 4, |text| text), Runtime::new().unwrap());
        let network = Network::open(sites.federation.clone(), &sites.key(name), me, role).unwrap();
        let links = Links::join(&network, ID, None, |_| true, None);
        let terms = Terms::from(Bytes::from(vec![1]));
        let would_start = || match role {
            Role::Peer => {
                rendezvous::wait_for_peers(&links, &terms, (&[0, 1, 2, 3], 1), &mut |_| false).is_ok()
            }
            _ => rendezvous::wait_for_clients(&links, &mut |_| false).is_ok(),
        };
        let wait_for = |party: usize, state: fn(&Peer) -> bool| {
            let found = |peers: &[Peer]| peers.iter().any(|peer| peer.number == party && state(peer));
            (0..2000).find_map(|_| links.wait_for(|peers| found(peers).then_some(()))).expect("it hangs");
        };
        let come = |party| {
            let status = Status { id: ID.into(), attempt: [1; 16], terms: Some(terms.clone()) };
            let mut stream = runtime.block_on(sites.enter(party, PROTOCOL_VERSION)).unwrap();
            runtime.block_on(stream.write_all(&frames([Frame::Status(Some(status))]))).unwrap();
            wait_for(party, |peer| peer.is_connected());
            stream
        };
        let mut streams: Vec<_> = others.rev().map(come).collect();
        streams.pop();
        wait_for(1, |peer| peer.reason().is_some());
        assert!(!would_start(), "{role:?}");
        streams.push(come(1));
        assert!(would_start(), "{role:?}");
    }
}

/// Otherwise the server would hold the segments in memory until the round's deadline.
#[test]
fn a_turn_that_ends_in_mid_upload_dismisses_its_client_at_once() {
    let sites = Sites::new(Draft { timeout: Some(LONG), ..Draft::new(Rule::Mean) }, 4, |text| text);
    let (update, key) = (Update::from(vec![1u8; 3]), sites.key("party-3"));
    let Ok((session, Plan::Sum(plan))) = sites.federation.session(ID, update.layout(), None) else {
        panic!()
    };
    let (mut server, terms) = (sites.server().unwrap(), Terms::of(&session).ok());
    let network = Network::open(sites.federation.clone(), &key, 3, Role::Client).unwrap();
    let links = Links::join(&network, ID, terms, |peer| peer == 4, None);
    links.start(Limits::lockstep(plan.max_message_len(), 1 << 20));
    let site = sum::Site { identity: key.identity(), ledger: Arc::new(MemoryLedger::default()) };
    let job = sum::Job::new(plan, session).unwrap();
    let mut client = sum::Client::new(job, site, update.clone(), 1, Rng::system()).unwrap();
    scope(|scope| {
        let served = scope.spawn(|| server.aggregate(Request::new(ID), &mut patient()));
        for (mut party, update) in (0..3).map(|party| (sites.party(party), update.clone())) {
            scope.spawn(move || aggregate(&mut party, update).unwrap());
        }
        for round in [Round::Keys, Round::Shares, Round::Upload] {
            let batches = repeat_with(|| client.send()).take_while(|batch| !batch.is_empty());
            let mut turn: Vec<_> =
                batches.flatten().map(|sent| Message::new(sent.peer, sent.bytes)).collect();
            turn.pop_if(|_| round == Round::Upload);
            turn.push(Message::new(END_OF_TURN, vec![0]));
            links.send(turn.into_iter().map(|message| (4, message)));
            let (peer, answer) = (0..2000).find_map(|_| links.receive(POLL).unwrap().pop()).unwrap();
            client.receive(Time::ZERO, vec![Envelope { peer, bytes: answer.into_bytes().unwrap() }]);
        }
        let report = served.join().unwrap().unwrap().report;
        assert_eq!((report.counted, &report.left_out[0].reason), (3, &Reason::Dropped(Absence::Malformed)));
    });
}

#[test]
fn a_server_keeps_its_sum_if_too_few_members_sign_it() {
    let sites =
        Sites::new(Draft { timeout: Some(Duration::from_secs(6)), ..Draft::new(Rule::Sum) }, 2, |text| text);
    let (update, key) = (Update::from(vec![1u8; 3]), sites.key("party-1"));
    let Ok((session, Plan::Sum(plan))) = sites.federation.session(ID, update.layout(), None) else {
        panic!()
    };
    let (mut server, mut party) = (sites.server().unwrap(), sites.party(0));
    let network = Network::open(sites.federation.clone(), &key, 1, Role::Client).unwrap();
    let links = Links::join(&network, ID, Terms::of(&session).ok(), |peer| peer == 2, None);
    links.start(Limits::lockstep(plan.max_message_len(), 1 << 20));
    let site = sum::Site { identity: key.identity(), ledger: Arc::new(MemoryLedger::default()) };
    let job = sum::Job::new(plan, session).unwrap();
    let mut client = sum::Client::new(job, site, update.clone(), 1, Rng::system()).unwrap();
    scope(|scope| {
        let served = scope.spawn(|| server.aggregate(Request::new(ID), &mut patient()));
        let member = scope.spawn(|| aggregate(&mut party, update));
        // A plain client leaves as soon as it has done its part.
        Driver::new(&links, &mut client, LONG, &mut patient()).run().unwrap();
        links.leave(false, LONG, &[], &mut || true);
        let error = member.join().unwrap().unwrap_err().to_string();
        assert!(error.contains("only 1 witnesses signed the result"), "{error}");
        let served = served.join().unwrap().unwrap();
        assert_eq!((served.value, served.report.signed), (Some(vec![2u8; 3].into()), Some(false)));
    });
}
