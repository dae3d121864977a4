//! A server that tells different clients different stories of who took part. It withholds, repeats and
//! reorders what it relays, asks copies of a client again, and has colluders that sign every story.

use bytemuck::Pod;
use hushsum::sum::message::{Members, ToClient, ToServer, slots};
use hushsum::sum::{Client, Failure, Refusal, Round, Site};
use hushsum::{AggregationError, Envelope, Error, InputError, Machine, Threat, Time};
use rand::prelude::*;

use super::audit::Audit;
use super::cast::Cast;
use crate::common::sweep::Paths;
use crate::desk::{drain, said};
use crate::snoop;

const STORIES: usize = 3;

#[derive(Default, Clone)]
struct Story {
    sharers: Members,
    survivors: Members,
}

/// One client, as the server holds it.
struct Captive {
    site: Site,
    processes: Vec<Client>,
    /// The story that it hears first.
    home: usize,
    /// What it has said, each with the story that it answered.
    answers: Vec<(usize, Vec<u8>)>,
}

struct Teller {
    cast: &'static Cast,
    rng: StdRng,
    colluders: Vec<usize>,
    victim: usize,
    /// How many of a hundred relayed items go missing.
    loss: u32,
    stories: [Story; STORIES],
    clients: Vec<Captive>,
    audit: Audit,
    paths: Paths,
}

pub fn schedule(seed: u64) -> Paths {
    let mut teller = Teller::new(StdRng::seed_from_u64(seed));
    for round in [Round::Keys, Round::Shares, Round::Upload, Round::Consistency] {
        teller.invent(round);
        (0..teller.clients.len()).for_each(|party| teller.close(round, party));
    }
    let Teller { audit, mut paths, clients, colluders, .. } = teller;
    let signed = clients.iter().enumerate().filter(|(party, _)| !colluders.contains(party));
    let signed = signed.flat_map(|(_, client)| &client.answers);
    let mut signed = signed.filter(|(_, bytes)| matches!(said(bytes), ToServer::Witness(_)));
    let first = signed.next().map(|answer| answer.0);
    paths.note("two stories signed", signed.any(|answer| Some(answer.0) != first));
    audit.check(&mut paths);
    paths
}

impl Teller {
    fn new(mut rng: StdRng) -> Self {
        let cast = Cast::pick(&[Threat::Malicious, Threat::HonestKeys], &mut rng);
        let mut colluders = (0..cast.parties()).sample(&mut rng, cast.job.plan().colluders() + 1);
        colluders.shuffle(&mut rng);
        let (victim, strays) = (colluders.pop().unwrap(), *[0, 0, 1, 3].choose(&mut rng).unwrap());
        let captive = |party| {
            let site = cast.site(party);
            let mut client = cast.client(party, site.clone());
            let answers = drain(&mut client).into_iter().map(|envelope| (0, envelope.bytes)).collect();
            let stray = if rng.random_ratio(strays, 6) { rng.random_range(1..STORIES) } else { 0 };
            Captive { site, processes: vec![client], home: if party == victim { 1 } else { stray }, answers }
        };
        let clients = (0..cast.parties()).map(captive).collect();
        let (loss, audit) = (*[0, 0, 0, 3, 20].choose(&mut rng).unwrap(), Audit::new(cast, &colluders));
        let (stories, paths) = Default::default();
        Self { cast, rng, colluders, victim, loss, stories, clients, audit, paths }
    }

    /// Makes up each story's list for the round that closes.
    fn invent(&mut self, round: Round) {
        let everyone: Members = self.clients.iter().map(|_| true).collect();
        for at in 0..STORIES {
            let (first, is_alike) = (self.stories[0].clone(), at > 0 && self.rng.random_ratio(1, 2));
            match round {
                Round::Shares if is_alike => self.stories[at].sharers = first.sharers,
                Round::Shares => self.stories[at].sharers = self.strike(&everyone, at > 0, false),
                Round::Upload if is_alike && self.rng.random() => {
                    self.stories[at].survivors = first.survivors
                }
                Round::Upload => {
                    let from =
                        if self.rng.random_ratio(1, 10) { &everyone } else { &self.stories[at].sharers };
                    self.stories[at].survivors = self.strike(&from.clone(), true, at != 1);
                }
                _ => {}
            }
        }
    }

    /// Takes honest clients off a list: as many as may drop out, or fewer, or now and then too many.
    fn strike(&mut self, list: &Members, is_bold: bool, may_take_victim: bool) -> Members {
        let spare = list.count().saturating_sub(self.cast.job.plan().minimum_cohort());
        let count = match self.rng.random_range(0..10) {
            _ if !is_bold && self.rng.random_ratio(3, 4) => 0,
            0 => list.count(),
            1..6 => spare,
            _ => self.rng.random_range(0..=spare),
        };
        let others = list.iter().filter(|party| !self.colluders.contains(party) && *party != self.victim);
        let mut struck = others.sample(&mut self.rng, count);
        if let Some(first) = struck.first_mut().filter(|_| may_take_victim && self.rng.random()) {
            *first = self.victim;
        }
        (0..self.clients.len()).map(|party| list.contains(party) && !struck.contains(&party)).collect()
    }

    /// Tells one client how a round ended: by its own story, and perhaps by the others after that.
    fn close(&mut self, round: Round, party: usize) {
        let (cast, colludes) = (self.cast, self.colluders.contains(&party));
        let client = &mut self.clients[party];
        let is_copied = if colludes { round == Round::Shares } else { self.rng.random_ratio(1, 8) };
        while is_copied && client.processes.len() < STORIES {
            let site = if colludes { cast.site(party) } else { client.site.clone() };
            client.processes.push(cast.copy(party, &client.processes[0], site));
        }
        if self.rng.random_ratio(1, 30) {
            client.home = self.rng.random_range(0..STORIES);
        }
        let home = client.home;
        let told = if client.processes.len() > 1 || self.rng.random_ratio(1, 4) { STORIES } else { 1 };
        for story in (home..home + told).map(|story| story % STORIES) {
            let bytes = self.message(round, story, party);
            let client = &mut self.clients[party];
            let process = story % client.processes.len();
            let process = &mut client.processes[process];
            process.receive(Time::ZERO, vec![Envelope { peer: cast.job.server(), bytes }]);
            for Envelope { bytes, .. } in drain(process) {
                self.audit.hear(party, &bytes, &self.stories[story].sharers);
                let shares = snoop::released(&cast.job, party, &bytes).map(|(_, shares)| shares.len());
                let due = || {
                    cast.job.neighbours(party).filter(|&other| self.stories[story].sharers.contains(other))
                };
                self.paths.note("share kept back", shares.is_some_and(|shares| shares < due().count()));
                client.answers.push((story, bytes));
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

    fn message(&mut self, round: Round, story: usize, party: usize) -> Vec<u8> {
        let (job, Story { sharers, survivors }) = (&self.cast.job, self.stories[story].clone());
        // The item in a neighbour's slots that is meant for this client.
        fn mine<T: Pod>(cast: &Cast, bytes: &[u8], from: usize, party: usize) -> Option<T> {
            let slot = cast.job.neighbours(from).position(|other| other == party)?;
            slots::decode(bytes, cast.job.plan().neighbours())?[slot]
        }
        let (cast, neighbours) = (self.cast, Vec::from_iter(job.neighbours(party)));
        let envelope = match round {
            Round::Keys => {
                let keys = self.relay(story, &neighbours, self.loss / 3, |_, said| match said {
                    ToServer::Keys { keys, .. } => Some(keys),
                    _ => None,
                });
                let signatures = self.relay(story, &neighbours, 0, |_, said| match said {
                    ToServer::Keys { signature, .. } => Some(signature?.0),
                    _ => None,
                });
                job.envelope(party, &ToClient::Keys { keys: &keys, signatures: &signatures })
            }
            Round::Shares => {
                let sealed = self.relay(story, &neighbours, self.loss, |from, said| match said {
                    ToServer::Shares { sealed, .. } => mine::<[u64; 7]>(cast, sealed, from, party),
                    _ => None,
                });
                job.envelope(party, &ToClient::Sharers { list: sharers.bytes(), sealed: &sealed })
            }
            Round::Upload => {
                let macs = self.relay(story, &neighbours, self.loss, |from, said| match said {
                    ToServer::Uploaded { macs } => mine::<[u8; 16]>(cast, macs, from, party),
                    _ => None,
                });
                job.envelope(party, &ToClient::Survivors { list: survivors.bytes(), macs: &macs })
            }
            _ => job.envelope(party, &ToClient::Quorum { signatures: &self.quorum(story) }),
        };
        envelope.bytes
    }

    /// Slots with an item from each of the `senders`: its answer to this story, or else to another.
    fn relay<T: Pod>(
        &mut self,
        story: usize,
        senders: &[usize],
        loss: u32,
        item: impl Fn(usize, ToServer) -> Option<T>,
    ) -> Vec<u8> {
        let find = |&from: &usize| {
            let answers = self.clients[from].answers.iter();
            let items = answers.filter_map(|(told, bytes)| Some((*told != story, item(from, said(bytes))?)));
            Some(items.min_by_key(|item| item.0)?.1).filter(|_| !self.rng.random_ratio(loss, 100))
        };
        slots::encode(Vec::from_iter(senders.iter().map(find)).into_iter())
    }

    /// The signatures on this story's lists. Now and then, one of them fills the gaps.
    fn quorum(&mut self, story: usize) -> Vec<u8> {
        let lists = |at: usize| (&self.stories[at].sharers, &self.stories[at].survivors);
        let signature = |&witness: &usize| {
            let alike = self.clients[witness].answers.iter().filter(|(told, _)| lists(*told) == lists(story));
            alike.into_iter().find_map(|(_, bytes)| match said(bytes) {
                ToServer::Witness(signature) => Some(signature.0),
                _ => None,
            })
        };
        let signatures: Vec<_> = self.cast.job.witnesses().iter().map(signature).collect();
        let filler = signatures.iter().flatten().next().copied().filter(|_| self.rng.random_ratio(1, 8));
        slots::encode(signatures.iter().map(|signature| signature.or(filler)))
    }
}
