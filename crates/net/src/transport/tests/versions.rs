//! Sites that run another release are told so at once, in every shape.

use std::thread::scope;

use hushsum::{PROTOCOL_VERSION, Rule};
use tokio::runtime::Runtime;

use super::impostor::{ID, Sites, aggregate, patient};
use crate::transport::tls::Tls;
use crate::transport::{POLL, listener};
use crate::{Difference, Draft, Error, Reason, Request};

const OTHER: u32 = PROTOCOL_VERSION + 1;
const DIFFERENCE: Difference = Difference::Version(PROTOCOL_VERSION, OTHER);

fn with_servers() -> [Sites; 2] {
    let relayed = Draft { relay: true, ..Draft::new(Rule::Median) };
    [Draft::new(Rule::Mean), relayed].map(|draft| Sites::new(draft, 4, |text| text))
}

/// Runs a site while members of the other release keep calling it, as real ones do.
fn called_by<T: Send>(sites: &Sites, members: std::ops::Range<usize>, site: impl FnOnce() -> T + Send) -> T {
    scope(|scope| {
        let (site, runtime) = (scope.spawn(site), Runtime::new().unwrap());
        while !site.is_finished() {
            members.clone().for_each(|member| _ = runtime.block_on(sites.enter(member, OTHER)));
            std::thread::sleep(POLL);
        }
        site.join().unwrap()
    })
}

#[track_caller]
fn assert_differs(error: Error) {
    assert!(matches!(&error, Error::Differs { difference: DIFFERENCE, .. }), "{error}");
    assert!(error.to_string().contains("the releases of hushsum differ"));
}

#[test]
fn a_server_or_relay_names_the_members_of_another_release() {
    for sites in with_servers() {
        let mut server = sites.server().unwrap();
        let error =
            called_by(&sites, 0..4, || server.aggregate(Request::new(ID), &mut patient())).unwrap_err();
        let Error::Failed { left_out, .. } = error else { panic!("{error}") };
        let reasons: Vec<Reason> = left_out.into_iter().map(|party| party.reason).collect();
        assert_eq!(reasons, vec![Reason::Differs(DIFFERENCE); 4]);
    }
}

#[test]
fn a_member_refuses_a_server_or_relay_of_another_release() {
    for sites in with_servers() {
        let (runtime, mut party) = (Runtime::new().unwrap(), sites.party(0));
        let acceptor = Tls::new(&sites.key("server")).acceptor(sites.federation.roster());
        let listener = runtime.block_on(async { listener::bind(&sites.listener.0) }).unwrap();
        scope(|scope| {
            let member = scope.spawn(|| aggregate(&mut party, vec![0u8].into()));
            let answer =
                async { sites.greet(&mut acceptor.accept(listener.accept().await?.0).await?, OTHER).await };
            runtime.block_on(answer).unwrap();
            assert_differs(member.join().unwrap().unwrap_err());
        });
    }
}

#[test]
fn a_peer_refuses_a_committee_of_another_release() {
    let sites = Sites::new(Draft::new(Rule::Median), 4, |text| text);
    let mut party = sites.party(0);
    assert_differs(called_by(&sites, 1..4, || aggregate(&mut party, vec![0u8].into())).unwrap_err());
}
