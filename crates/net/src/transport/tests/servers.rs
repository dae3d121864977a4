//! What a member shows to a server that it cannot trust, and what it believes.

use std::io;
use std::thread::scope;
use std::time::Duration;

use hushsum::committee::Failure::Left;
use hushsum::sum::{self, message::ToClient};
use hushsum::{AggregationError, Plan, Rule, Update};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::impostor::{ID, Sites, aggregate, frames, patient};
use super::{pair, start, until};
use crate::driver::Driver;
use crate::link::frame::{Chunk, Frame, Goodbye, Status};
use crate::link::{Limits, Role};
use crate::message::Message;
use crate::terms::Terms;
use crate::transport::connection::{read_frame, read_more};
use crate::transport::tls::Tls;
use crate::transport::{Links, Network, listener};
use crate::{Contribution, Draft, Error, Failure, FileLedger, Party, Reason, finish};

const PARTIES: usize = 4;
const EXCUSE: &str = "run again with --allow-repeat";

/// Party 0 joins with a new ledger. The server answers its first message with these, each on a route, and
/// gives up. Returns that message and the party's error.
fn confront(sites: &Sites, answers: &[(usize, Vec<u8>)]) -> (Vec<u8>, String) {
    let (runtime, folder, key) = (Runtime::new().unwrap(), TempDir::new().unwrap(), sites.key("party-0"));
    let ledger = FileLedger::within(folder.path(), &key).unwrap();
    let mut party = Party::new(sites.federation.clone(), &key, ledger).unwrap();
    let acceptor = Tls::new(&sites.key("server")).acceptor(sites.federation.roster());
    let listener = runtime.block_on(async { listener::bind(&sites.listener.0) }).unwrap();
    let serve = async {
        let mut stream = acceptor.accept(listener.accept().await?.0).await?;
        sites.greet(&mut stream, hushsum::PROTOCOL_VERSION).await?;
        let (mut to, mut first) = ([0; 16], Vec::new());
        while first.is_empty() {
            match read_frame(&mut stream).await.unwrap() {
                Frame::Status(Some(theirs)) => {
                    to = theirs.attempt;
                    let status = Frame::Status(Some(Status { attempt: [7; 16], ..theirs }));
                    stream.write_all(&frames([status, Frame::Ack { to, received: 0 }])).await?;
                    stream.flush().await?;
                }
                Frame::Chunk(Chunk { part, .. }) => read_more(&mut stream, &mut first, part).await?,
                _ => {}
            }
        }
        for (route, bytes) in answers {
            let chunk = Frame::Chunk(Chunk { route: *route, len: bytes.len(), part: bytes.len() });
            stream.write_all(&[&frames([chunk])[..], bytes].concat()).await?;
        }
        let goodbye = Goodbye {
            error: Some(EXCUSE.into()),
            missing: vec![(2, Reason::Unreachable(EXCUSE.into()))],
            ..Goodbye::default()
        };
        stream.write_all(&frames([Frame::Leave { to, goodbye }])).await?;
        stream.flush().await?;
        Ok::<_, io::Error>((first, stream))
    };
    scope(|scope| {
        let member = scope.spawn(|| aggregate(&mut party, vec![0u8; 20_000].into()));
        let (first, _stream) =
            runtime.block_on(async { timeout(Duration::from_secs(60), serve).await }).unwrap().unwrap();
        (first, member.join().unwrap().unwrap_err().to_string())
    })
}

fn sum() -> Sites {
    Sites::new(Draft::new(Rule::Mean), PARTIES, |text| text)
}

#[test]
fn a_server_cannot_talk_over_a_members_refusal() {
    let (_, error) = confront(&sum(), &[(PARTIES, b"bad".into())]);
    assert!(error.contains("this client refused to go on") && !error.contains(EXCUSE), "{error}");
}

#[test]
fn a_member_takes_no_result_before_it_has_uploaded() {
    let (sites, value) = (sum(), Update::from(vec![0u8; 20_000]));
    let Ok((session, Plan::Sum(plan))) = sites.federation.session(ID, value.layout(), None) else { panic!() };
    let job = sum::Job::new(plan, session).unwrap();
    let certificate = ToClient::Certificate { list: &[0b1111], digest: value.digest(), signatures: &[] };
    let values = ToClient::Values { tensor: 0, start: 0, bytes: value.tensors()[0].bytes() };
    let (_, error) =
        confront(&sites, &[certificate, values].map(|message| (PARTIES, job.envelope(0, &message).bytes)));
    assert!(error.ends_with("the server offered a result before this client had done its part"), "{error}");
}

/// The server wants party 0 to train from the true mean, and all others from a model that learns nothing.
#[test]
fn members_never_end_with_different_results() {
    let (sites, update) = (sum(), |value: u8| Update::from(vec![value; 3]));
    let Ok((session, Plan::Sum(plan))) = sites.federation.session(ID, update(0).layout(), None) else {
        panic!()
    };
    let network =
        Network::open(sites.federation.clone(), &sites.key("server"), PARTIES, Role::Collector).unwrap();
    let links = Links::join(&network, ID, Terms::of(&session).ok(), |_| true, None);
    let (round, job) = (session.timeouts.round, sum::Job::new(plan, session).unwrap());
    links.start(Limits::lockstep(job.plan().max_message_len(), 1 << 20));
    let outcomes = scope(|scope| {
        let members = [0, 1, 2, 3]
            .map(|me| sites.party(me))
            .map(|mut party| scope.spawn(move || aggregate(&mut party, update(9))));
        let mean = Driver::new(&links, &mut sum::Server::new(job.clone()), round, &mut patient())
            .in_turns(sum::Server::end_turn)
            .run()
            .unwrap();
        let forgery = sum::Aggregate { value: update(0), ..mean.clone() };
        let certificate =
            Driver::new(&links, &mut sum::Certifier::new(job.clone(), &forgery), round, &mut patient())
                .run()
                .unwrap();
        for (party, value) in
            [&mean, &forgery, &forgery, &forgery].map(|sum| &sum.value).into_iter().enumerate()
        {
            links.send(certificate.messages(&job, value).map(|bytes| (party, Message::new(PARTIES, bytes))));
        }
        links.set_missing(&[(2, Reason::Absent)]);
        links.leave(true, round, &[], &mut || true);
        members.map(|member| member.join().unwrap())
    });
    let [victim, others @ ..] = outcomes;
    assert!(victim.unwrap_err().to_string().ends_with("not the one that the witnesses signed"));
    for outcome in others.map(Result::unwrap) {
        assert_eq!((outcome.value, outcome.report.included), (update(0), vec![0, 1, 2, 3]));
        assert_eq!(outcome.report.left_out, []);
    }
}

#[test]
fn a_relay_explains_a_committees_failure_only_if_it_went_first() {
    for went_first in [false, true] {
        let networks = pair();
        let [member, relay] = start(&networks);
        until(&member, |relay| relay.started.then_some(()));
        relay.set_error(EXCUSE.into());
        if went_first {
            relay.leave(false, Duration::from_secs(60), &[], &mut || true);
        }
        let failure = Failure::from(AggregationError::from(Left { parties: vec![1] }));
        let error = finish::fail(&member, failure.into(), Duration::from_secs(60), &mut patient());
        assert_eq!(error.to_string().contains(EXCUSE), went_first, "{error}");
        assert!(error.to_string().contains("[1] left"), "{error}");
        assert!(matches!(error, Error::Failed { left_out, .. } if left_out.is_empty() == went_first));
    }
}

#[test]
fn an_alert_from_whoever_answers_is_not_taken_for_the_servers_refusal() {
    const ACCESS_DENIED: &[u8] = b"\x15\x03\x03\x00\x02\x02\x31";
    let (sites, runtime) = (sum(), Runtime::new().unwrap());
    let listener = runtime.block_on(async { listener::bind(&sites.listener.0) }).unwrap();
    let calls = runtime.spawn(async move {
        let (mut first, _) = listener.accept().await?;
        first.write_all(ACCESS_DENIED).await?;
        listener.accept().await.map(drop)
    });
    let (mut patient, contribution) = (patient(), Contribution::new("id", vec![0u8].into()));
    let error = sites.party(0).aggregate(contribution, &mut |done| patient(done) && !calls.is_finished());
    assert!(error.unwrap_err().to_string().contains("interrupted") && calls.is_finished());
}

/// All else is the same in both runs, so only the randomness can make them differ.
#[test]
fn a_member_draws_new_keys_for_each_aggregation() {
    for draft in [Draft::new(Rule::Mean), Draft { relay: true, ..Draft::new(Rule::Median) }] {
        let sites = Sites::new(draft, PARTIES, |text| text);
        assert_ne!(confront(&sites, &[]).0, confront(&sites, &[]).0);
    }
}
