//! A server that gives different clients different *views* of who took part. It withholds, repeats and
//! reorders what it relays, asks copies of a client again, and has colluders that sign every view.

use bytemuck::Pod;
use hushsum::sum::message::{Members, ToClient, ToServer, slots};
use hushsum::sum::{Client, Failure, Refusal, Round, Site};
use hushsum::{AggregationError, Envelope, Error, InputError, Machine, Threat, Time};
use rand::prelude::*;

use super::audit::Audit;
use super::fixture::Fixture;
use crate::attacker;
use crate::common::sweep::Paths;
use crate::driver::to_server;

const VIEWS: usize = 3;

#[derive(Default, Clone)]
struct View {
    sharers: Members,
    survivors: Members,
}

/// One client, as the server holds it.
struct Target {
    site: Site,
    processes: Vec<Client>,
    /// The view that it is shown first.
    home: usize,
    /// What it has sent, each with the view that it answered.
    answers: Vec<(usize, Vec<u8>)>,
}

struct EquivocatingServer {
    fixture: &'static Fixture,
    rng: StdRng,
    colluders: Vec<usize>,
    victim: usize,
    /// How many of a hundred relayed items go missing.
    loss: u32,
    views: [View; VIEWS],
    clients: Vec<Target>,
    audit: Audit,
    paths: Paths,
}

pub fn schedule(seed: u64) -> Paths {
    let mut server = EquivocatingServer::new(StdRng::seed_from_u64(seed));
    for round in [Round::Keys, Round::Shares, Round::Upload, Round::Consistency] {
        server.choose_lists(round);
        (0..server.clients.len()).for_each(|party| server.close(round, party));
    }
    let EquivocatingServer { audit, mut paths, clients, colluders, .. } = server;
    let signed = clients.iter().enumerate().filter(|(party, _)| !colluders.contains(party));
    let signed = signed.flat_map(|(_, client)| &client.answers);
    let mut signed = signed.filter(|(_, bytes)| matches!(to_server(bytes), ToServer::Witness(_)));
    let first = signed.next().map(|answer| answer.0);
    paths.note("two views signed", signed.any(|answer| Some(answer.0) != first));
    audit.check(&mut paths);
    paths
}

impl EquivocatingServer {
    fn new(mut rng: StdRng) -> Self {
        let fixture = Fixture::pick(&[Threat::Malicious, Threat::HonestKeys], &mut rng);
        let mut colluders = (0..fixture.parties()).sample(&mut rng, fixture.job.plan().colluders() + 1);
        colluders.shuffle(&mut rng);
        let (victim, strays) = (colluders.pop().unwrap(), *[0, 0, 1, 3].choose(&mut rng).unwrap());
        let target = |party| {
            let site = fixture.site(party);
            let mut client = fixture.client(party, site.clone());
            let answers = client.send_all().into_iter().map(|envelope| (0, envelope.bytes)).collect();
            let stray = if rng.random_ratio(strays, 6) { rng.random_range(1..VIEWS) } else { 0 };
            Target { site, processes: vec![client], home: if party == victim { 1 } else { stray }, answers }
        };
        let clients = (0..fixture.parties()).map(target).collect();
        let (loss, audit) = (*[0, 0, 0, 3, 20].choose(&mut rng).unwrap(), Audit::new(fixture, &colluders));
        let (views, paths) = Default::default();
        Self { fixture, rng, colluders, victim, loss, views, clients, audit, paths }
    }

    /// Makes up each view's list for the round that closes.
    fn choose_lists(&mut self, round: Round) {
        let everyone: Members = self.clients.iter().map(|_| true).collect();
        for at in 0..VIEWS {
            let (first, is_alike) = (self.views[0].clone(), at > 0 && self.rng.random_ratio(1, 2));
            match round {
                Round::Shares if is_alike => self.views[at].sharers = first.sharers,
                Round::Shares => self.views[at].sharers = self.unlist(&everyone, at > 0, false),
                Round::Upload if is_alike && self.rng.random() => self.views[at].survivors = first.survivors,
                Round::Upload => {
                    let from = if self.rng.random_ratio(1, 10) { &everyone } else { &self.views[at].sharers };
                    self.views[at].survivors = self.unlist(&from.clone(), true, at != 1);
                }
                _ => {}
            }
        }
    }

    /// Takes honest clients off a list: as many as may drop out, or fewer, or now and then too many.
    fn unlist(&mut self, list: &Members, is_bold: bool, may_take_victim: bool) -> Members {
        let spare = list.count().saturating_sub(self.fixture.job.plan().minimum_cohort());
        let count = match self.rng.random_range(0..10) {
            _ if !is_bold && self.rng.random_ratio(3, 4) => 0,
            0 => list.count(),
            1..6 => spare,
            _ => self.rng.random_range(0..=spare),
        };
        let others = list.iter().filter(|party| !self.colluders.contains(party) && *party != self.victim);
        let mut removed = others.sample(&mut self.rng, count);
        if let Some(first) = removed.first_mut().filter(|_| may_take_victim && self.rng.random()) {
            *first = self.victim;
        }
        (0..self.clients.len()).map(|party| list.contains(party) && !removed.contains(&party)).collect()
    }

    /// Tells one client how a round ended: by its own view, and perhaps by the others after that.
    fn close(&mut self, round: Round, party: usize) {
        let (fixture, colludes) = (self.fixture, self.colluders.contains(&party));
        let client = &mut self.clients[party];
        let is_copied = if colludes { round == Round::Shares } else { self.rng.random_ratio(1, 8) };
        while is_copied && client.processes.len() < VIEWS {
            let site = if colludes { fixture.site(party) } else { client.site.clone() };
            client.processes.push(fixture.copy(party, &client.processes[0], site));
        }
        if self.rng.random_ratio(1, 30) {
            client.home = self.rng.random_range(0..VIEWS);
        }
        let home = client.home;
        let shown = if client.processes.len() > 1 || self.rng.random_ratio(1, 4) { VIEWS } else { 1 };
        for view in (home..home + shown).map(|view| view % VIEWS) {
            let bytes = self.message(round, view, party);
            let client = &mut self.clients[party];
            let process = view % client.processes.len();
            let process = &mut client.processes[process];
            process.receive(Time::ZERO, vec![Envelope { peer: fixture.job.server(), bytes }]);
            for Envelope { bytes, .. } in process.send_all() {
                self.audit.observe(party, &bytes, &self.views[view].sharers);
                let shares = attacker::released(&fixture.job, party, &bytes).map(|(_, shares)| shares.len());
                let due = || {
                    fixture.job.neighbours(party).filter(|&other| self.views[view].sharers.contains(other))
                };
                self.paths.note("share kept back", shares.is_some_and(|shares| shares < due().count()));
                client.answers.push((view, bytes));
            }
            match process.outcome().filter(|_| !colludes) {
                Some(Err(Error::Input(InputError::Ledger(_)))) => self.paths.note("copy refused", true),
                Some(Err(Error::Aggregation(AggregationError::Sum(Failure::Refused(refusal))))) => {
                    self.paths.note("no quorum", refusal == Refusal::NoQuorum);
                    self.paths.note("short list", matches!(refusal, Refusal::ShortList { .. }));
                }
                _ => {}
            }
        }
    }

    fn message(&mut self, round: Round, view: usize, party: usize) -> Vec<u8> {
        let (job, View { sharers, survivors }) = (&self.fixture.job, self.views[view].clone());
        // The item in a neighbour's slots that is meant for this client.
        fn mine<T: Pod>(fixture: &Fixture, bytes: &[u8], from: usize, party: usize) -> Option<T> {
            let slot = fixture.job.neighbours(from).position(|other| other == party)?;
            slots::decode(bytes, fixture.job.plan().neighbours())?[slot]
        }
        let (fixture, neighbours) = (self.fixture, Vec::from_iter(job.neighbours(party)));
        let envelope = match round {
            Round::Keys => {
                let keys = self.relay(view, &neighbours, self.loss / 3, |_, message| match message {
                    ToServer::Keys { keys, .. } => Some(keys),
                    _ => None,
                });
                let signatures = self.relay(view, &neighbours, 0, |_, message| match message {
                    ToServer::Keys { signature, .. } => Some(signature?.0),
                    _ => None,
                });
                job.envelope(party, &ToClient::Keys { keys: &keys, signatures: &signatures })
            }
            Round::Shares => {
                let sealed = self.relay(view, &neighbours, self.loss, |from, message| match message {
                    ToServer::Shares { sealed, .. } => mine::<[u64; 7]>(fixture, sealed, from, party),
                    _ => None,
                });
                job.envelope(party, &ToClient::Sharers { list: sharers.bytes(), sealed: &sealed })
            }
            Round::Upload => {
                let macs = self.relay(view, &neighbours, self.loss, |from, message| match message {
                    ToServer::Uploaded { macs } => mine::<[u8; 16]>(fixture, macs, from, party),
                    _ => None,
                });
                job.envelope(party, &ToClient::Survivors { list: survivors.bytes(), macs: &macs })
            }
            _ => job.envelope(party, &ToClient::Quorum { signatures: &self.quorum(view) }),
        };
        envelope.bytes
    }

    /// Slots with an item from each of the `senders`: its answer to this view, or else to another.
    fn relay<T: Pod>(
        &mut self,
        view: usize,
        senders: &[usize],
        loss: u32,
        item: impl Fn(usize, ToServer) -> Option<T>,
    ) -> Vec<u8> {
        let find = |&from: &usize| {
            let answers = self.clients[from].answers.iter();
            let items =
                answers.filter_map(|(shown, bytes)| Some((*shown != view, item(from, to_server(bytes))?)));
            Some(items.min_by_key(|item| item.0)?.1).filter(|_| !self.rng.random_ratio(loss, 100))
        };
        slots::encode(Vec::from_iter(senders.iter().map(find)).into_iter())
    }

    /// The signatures on this view's lists. Now and then, one of them fills the gaps.
    fn quorum(&mut self, view: usize) -> Vec<u8> {
        let lists = |at: usize| (&self.views[at].sharers, &self.views[at].survivors);
        let signature = |&witness: &usize| {
            let alike =
                self.clients[witness].answers.iter().filter(|(shown, _)| lists(*shown) == lists(view));
            alike.into_iter().find_map(|(_, bytes)| match to_server(bytes) {
                ToServer::Witness(signature) => Some(signature.0),
                _ => None,
            })
        };
        let signatures: Vec<_> = self.fixture.job.witnesses().iter().map(signature).collect();
        let filler = signatures.iter().flatten().next().copied().filter(|_| self.rng.random_ratio(1, 8));
        slots::encode(signatures.iter().map(|signature| signature.or(filler)))
    }
}
