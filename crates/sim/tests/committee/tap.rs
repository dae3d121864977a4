//! A record of what parties say inside their channels, for attacks to use and for tests to check.

use std::sync::Mutex;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{CommitteeId, Context, Forward, Header, Kind, Pass, lengths};
use hushsum::committee::{Aggregated, Job};
use hushsum::crypto::Digest;
use hushsum::wire;
use hushsum_math::{Code, F, Keystream, vector};
use hushsum_sim::committee::{Batch, Outbound, Role, Script};
use hushsum_sim::network::{Run, instant};
use serde::de::DeserializeOwned;

use crate::fixture::Fixture;

/// One party's messages of one kind to one committee.
#[derive(Clone)]
pub struct Sent {
    pub party: usize,
    pub pass: Pass,
    pub history: Digest,
    pub committee: usize,
    pub kind: Kind,
    pub messages: Vec<Outbound>,
}

#[derive(Default)]
pub struct Tap(Mutex<Vec<Sent>>);

impl Tap {
    /// A script that changes nothing.
    pub fn listen(&self) -> Box<dyn Script + '_> {
        Box::new(|batch: &Batch, messages: &mut Vec<Outbound>| self.note(batch, messages.clone()))
    }

    pub fn note(
        &self,
        &Batch { me: party, pass, history, committee, kind, .. }: &Batch,
        messages: Vec<Outbound>,
    ) {
        self.0.lock().unwrap().push(Sent { party, pass, history, committee: committee.0, kind, messages });
    }

    /// Everything, in the order in which it was sent.
    pub fn take(&self) -> Vec<Sent> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub fn find(&self, wanted: impl Fn(&Sent) -> bool) -> Vec<Sent> {
        self.0.lock().unwrap().iter().filter(|sent| wanted(sent)).cloned().collect()
    }

    pub fn all(&self, kind: Kind) -> Vec<Sent> {
        self.find(|sent| sent.kind == kind)
    }

    /// The well-formed messages of a round that a party has sent, in all passes.
    pub fn sent_by<T: DeserializeOwned>(&self, party: usize, round: u32) -> Vec<T> {
        let sent = self.find(|sent| (sent.party, sent.kind) == (party, Kind::Round(round)));
        sent.iter()
            .flat_map(|sent| &sent.messages)
            .filter_map(|message| wire::decode(&message.body))
            .collect()
    }

    /// The well-formed messages of a round that a scripted member in a single committee was sent, in all passes.
    pub fn sent_to<T: DeserializeOwned>(&self, seat: usize, round: u32) -> Vec<T> {
        let mut sent = self.all(Kind::Round(round));
        sent.sort_by_key(|sent| (sent.pass.index, sent.party));
        let messages = sent.iter().flat_map(|sent| &sent.messages).filter(|message| message.seat == seat);
        messages.filter_map(|message| wire::decode(&message.body)).collect()
    }
}

/// Scripts that rewrite the same messages, one after another.
pub struct Chain<'a>(pub Vec<Box<dyn Script + 'a>>);

impl<'a> Chain<'a> {
    pub fn role(self) -> Role<'a> {
        Role::Script(Box::new(self))
    }
}

impl Script for Chain<'_> {
    fn rewrite(&mut self, batch: &Batch, messages: &mut Vec<Outbound>) {
        self.0.iter_mut().for_each(|script| script.rewrite(batch, messages));
    }

    fn observe(&mut self, from: usize, header: Header, body: &[u8]) {
        self.0.iter_mut().for_each(|script| script.observe(from, header, body));
    }
}

/// Runs with every message going through `rewrite`. Where it drops or delays an honest party's, it plays
/// the network.
pub fn attack(
    fixture: &Fixture,
    rewrite: impl Fn(&Tap, &Batch, &mut Vec<Outbound>) + Sync,
) -> (Run<Aggregated>, Tap) {
    let tap = Tap::default();
    let script = |batch: &Batch, messages: &mut Vec<Outbound>| rewrite(&tap, batch, messages);
    (fixture.run(|_| Chain(vec![Box::new(script), tap.listen()]).role(), &mut instant), tap)
}

/// The message to one seat, if there is one.
pub fn to(messages: &mut [Outbound], seat: usize) -> impl Iterator<Item = &mut Outbound> {
    messages.iter_mut().filter(move |message| message.seat == seat)
}

/// A cheater's best support for every dealer, or its best opposition, from round 7 on. It keeps its
/// shares back, so that the opening needs every honest member.
pub fn vote(support: bool, batch: &Batch, messages: &mut Vec<Outbound>) {
    let members = crate::fixture::members(batch.job, batch.committee.0).len();
    let write = |message: &mut Outbound| match batch.kind {
        Kind::Round(FORWARD) => {
            message.write(&Forward { answers: Vec::new(), vouched: vec![support; members] })
        }
        Kind::Round(CONVICT) => message.body.clear(),
        Kind::Round(AGREE..) => message.write(&vec![Some(support); members]),
        _ => {}
    };
    messages.iter_mut().for_each(write);
    messages.retain(|_| batch.kind != Kind::Open);
}

impl Sent {
    /// The context of a message of an agreement.
    pub fn context<'a>(&self, job: &'a Job) -> Context<'a> {
        job.context(CommitteeId(self.committee), self.pass, &self.history).unwrap()
    }

    /// The column and the salt in each message of a dealing.
    pub fn columns(&self, job: &Job) -> Vec<(usize, Vec<F>, [u8; 32])> {
        let Context { code, shape, .. } = self.context(job);
        let dealer =
            crate::fixture::members(job, self.committee).iter().position(|&party| party == self.party);
        let read = |Outbound { seat, body, .. }: &Outbound| {
            let sent = if code.is_seeded(dealer?, *seat) { 0 } else { size_of::<F>() * shape.column_len() };
            let (column, salt) = (body.get(..sent)?, *body[sent..].first_chunk()?);
            let grown = || vector::sample(&Keystream::new(&salt), shape.column_len()).to_vec();
            Some((*seat, if sent == 0 { grown() } else { bytemuck::cast_slice(column).to_vec() }, salt))
        };
        self.messages.iter().filter_map(read).collect()
    }

    /// The sender's shares of the counts in an opening or a hand-up, and those of the rows that hide them.
    pub fn shares(&self, job: &Job) -> (Vec<F>, Vec<F>) {
        if self.kind == Kind::Open {
            let mut shares = self.messages[0].body.clone();
            shares.pop_chunk::<32>();
            return (bytemuck::cast_slice(&shares).to_vec(), Vec::new());
        }
        let columns = self.messages.iter().map(|Outbound { seat, body, .. }| {
            (*seat, bytemuck::cast_slice(&body[..body.len() - lengths::CLAIM]))
        });
        let mut rows = basis(&job.code(CommitteeId(self.committee)), columns).unwrap();
        let fresh = rows.split_off(job.tally(self.pass).rows());
        (rows, fresh)
    }
}

/// The basis of the rows through the first columns, if there are enough.
pub fn basis<'a>(code: &Code, columns: impl IntoIterator<Item = (usize, &'a [F])>) -> Option<Vec<F>> {
    let columns: Vec<_> = columns.into_iter().collect();
    Some(code.rebuild(columns.get(..code.dimension())?).to_vec())
}
