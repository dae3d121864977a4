//! The rendezvous before an aggregation: waiting until enough sites have joined with the same terms.
//!
//! No message of a protocol is sent before it ends, so one that fails uses up neither an id nor an update.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::driver::report_progress;
use crate::link::Peer;
use crate::terms::Terms;
use crate::transport::Links;
use crate::{Difference, Error, Failure, Reason, Watch};

/// How long a member that differs stays, so that those who start with it can see why it is missing.
const STAY: Duration = Duration::from_secs(2);

/// Waits until `decide` returns a decision. It is told whether the join timeout, and this many rounds more, have passed.
fn wait<T>(
    links: &Links,
    rounds: u32,
    watch: Watch,
    mut decide: impl FnMut(&[Peer], bool) -> Option<Result<T, Error>>,
) -> Result<T, Error> {
    let timeouts = links.federation().least_timeouts();
    loop {
        let is_late = links.joined.elapsed() >= timeouts.join + rounds * timeouts.round;
        if is_late {
            links.catch_up();
        }
        if let Some(decision) = links.wait_for(|peers| decide(peers, is_late)) {
            return decision;
        }
        report_progress(links, watch, 0.0)?;
    }
}

/// How my terms or my file depart from the peer's.
fn my_difference(peer: &Peer, mine: &Terms) -> Option<Difference> {
    let Reason::Differs(difference) = peer.reason()? else { return None };
    peer.terms.as_ref().and_then(|theirs| theirs.difference(mine)).or(Some(difference))
}

/// A peer waits for all but `tolerated` of its leaf committee.
pub fn wait_for_peers(
    links: &Links,
    terms: &Terms,
    (committee, tolerated): (&[usize], usize),
    watch: Watch,
) -> Result<(), Error> {
    let (federation, needed) = (links.federation(), committee.len() - tolerated);
    let mut most = 0;
    let decision = wait(links, 1, watch, |peers, is_late| {
        let members = peers.iter().filter(|peer| committee.contains(&peer.number));
        let came = 1 + members.clone().filter(|peer| peer.is_connected()).count();
        // Those who joined first also give up first, so the error gives the most that were here at once.
        most = most.max(came);
        let differs = |peer: &&Peer| matches!(peer.reason(), Some(Reason::Differs(_)));
        let differing: Vec<&Peer> = members.filter(differs).collect();
        if came >= needed {
            return Some(Ok(()));
        }
        (is_late || differing.len() > tolerated).then(|| {
            // This site takes the mistake for its own only if its side is not the larger.
            let other = differing.first().filter(|_| differing.len() >= came);
            Err(match other.and_then(|peer| Some((peer.number, my_difference(peer, terms)?))) {
                Some((first, difference)) => {
                    let more = (differing.len() > 1).then(|| format!(" and {} more", differing.len() - 1));
                    let (party, others) = (
                        federation.label(links.config.me),
                        federation.label(first) + &more.unwrap_or_default(),
                    );
                    Error::Differs { party, others, difference }
                }
                None => Failure::TooFew { came: most, parties: committee.len(), needed }.into(),
            })
        })
    });
    if let Err(Error::Differs { .. }) = decision {
        let until = Instant::now() + STAY;
        let all_know = |peers: &[Peer]| peers.iter().all(Peer::has_answered).then_some(());
        while links.wait_for(all_know).is_none() && Instant::now() < until && watch(0.0) {}
    }
    decision
}

/// A client waits for the server to start.
pub fn wait_for_server(links: &Links, terms: &Terms, watch: Watch) -> Result<(), Error> {
    let federation = links.federation();
    wait(links, 2, watch, |peers, is_late| {
        let server = &peers[0];
        // A server that cannot start shows no terms, but its goodbye tells a client that differs.
        let told =
            server.goodbye.iter().flat_map(|goodbye| &goodbye.missing).find_map(|missing| match missing {
                (party, Reason::Differs(difference)) if *party == links.config.me => Some(difference.clone()),
                _ => None,
            });
        if let Some(difference) = my_difference(server, terms).or(told) {
            let others = if server.terms.is_some() || server.goodbye.is_some() {
                "the other parties"
            } else {
                "the server"
            };
            let party = federation.label(links.config.me);
            return Some(Err(Error::Differs { party, others: others.into(), difference }));
        }
        let why = match server.reason() {
            None if server.terms.is_some() => return Some(Ok(())),
            Some(Reason::Denied) => return Some(Err(Error::Denied(federation.label(links.config.me)))),
            Some(Reason::Left) => return Some(Err(Failure::ServerGone(Reason::Left).into())),
            reason => reason.unwrap_or(Reason::Waiting),
        };
        is_late.then(|| Err(Failure::NoServer { waited: links.joined.elapsed(), why }.into()))
    })
}

/// A server waits until enough clients to finish bring the same terms, and takes those as its own. So no single
/// client, not even the first, decides the layout.
pub fn wait_for_clients(links: &Links, watch: Watch) -> Result<Terms, Error> {
    let federation = links.federation();
    let (needed, parties) = (federation.fewest(), federation.members().len());
    // For each of the terms: how many bring them, and the first who does.
    let mut sides = wait(links, 1, watch, |peers, is_late| {
        let mut sides = HashMap::new();
        for peer in peers.iter().filter(|peer| peer.is_connected()) {
            let Some(terms) = peer.terms.as_ref() else { continue };
            sides.entry(terms.digest).or_insert_with(|| (0, peer.number, terms.clone())).0 += 1;
        }
        // Waiting is pointless once each client is here or known to differ. One that has left may come back.
        let settled = |peer: &Peer| peer.is_connected() || matches!(peer.reason(), Some(Reason::Differs(_)));
        let is_over = sides.values().any(|side| side.0 >= needed) || is_late || peers.iter().all(settled);
        is_over.then(|| Ok(Vec::from_iter(sides.into_values())))
    })?;
    sides.sort_unstable_by_key(|&(count, first, _)| (Reverse(count), first));
    if let [(came, first, terms), (as_many, second, others), ..] = &sides[..]
        && came == as_many
        && *came < needed
        && let Some(difference) = terms.difference(others)
    {
        let (first, second) = (federation.label(*first).into(), federation.label(*second).into());
        return Err(Failure::Tie { came: *came, needed, first, second, difference }.into());
    }
    let (came, leading) = sides.first().map_or((0, None), |(came, _, terms)| (*came, Some(terms.clone())));
    leading.iter().for_each(|terms| links.set_terms(terms.clone()));
    leading.filter(|_| came >= needed).ok_or(Failure::TooFew { came, parties, needed }.into())
}
