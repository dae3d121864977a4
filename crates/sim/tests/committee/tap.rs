//! A record of what parties say inside their channels, for attacks to use and for tests to check.

use std::sync::Mutex;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{CommitteeId, Context, Forward, Header, Kind, Pass, Proof};
use hushsum::committee::{Aggregated, Job};
use hushsum::crypto::Digest;
use hushsum::wire;
use hushsum_math::{Code, F, Field, Keystream};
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
    messages.retain(|_| !matches!(batch.kind, Kind::Open(_)));
}

impl Sent {
    /// The context of a message of an agreement.
    pub fn context<'a>(&self, job: &'a Job) -> Context<'a> {
        job.context(CommitteeId(self.committee), self.pass, &self.history).unwrap()
    }

    /// The whole column and the salt in each message of a dealing.
    pub fn columns<K: Field>(&self, job: &Job, field: K) -> Vec<(usize, Vec<K::Element>, [u8; 32])> {
        let Context { code, format, .. } = self.context(job);
        let dealer =
            crate::fixture::members(job, self.committee).iter().position(|&party| party == self.party);
        let read = |Outbound { seat, body, .. }: &Outbound| {
            let distance = code.distance(dealer?, *seat);
            let (sent, len) = match format.proof {
                Proof::Folds => (format.sections().sent_len(distance), format.sections().column_len()),
                Proof::Sumcheck => {
                    (format.column_bytes(distance) / size_of::<F>(), format.shape.column_len())
                }
            };
            let (packed, rest) = body.split_at_checked(format.column_bytes(distance))?;
            let (mut column, salt) = (unpacked(field, packed, sent)?, *rest.first_chunk()?);
            column.resize(len, field.element(0));
            field.sample(&Keystream::new(&salt), &mut column[sent..]);
            Some((*seat, column, salt))
        };
        self.messages.iter().filter_map(read).collect()
    }

    /// The shares in each message of a hop at the root, or of a hand-up.
    pub fn shares<K: Field>(&self, job: &Job, field: K) -> Vec<(usize, Vec<K::Element>)> {
        let tally = job.tally(self.pass);
        let len = match self.kind {
            Kind::Open(hop) => tally.hop_len(hop).unwrap(),
            _ => tally.sheets[job.committee(CommitteeId(self.committee)).level - 1].blocks,
        };
        self.messages
            .iter()
            .filter_map(|message| Some((message.seat, unpacked(field, &message.body, len)?)))
            .collect()
    }

    /// The sender's shares of the totals, from a hand-up or an opening in one hop, and those of the masks on them.
    /// The `code` is the receivers'.
    pub fn totals<K: Field>(&self, job: &Job, code: &Code<K>) -> (Vec<K::Element>, Vec<K::Element>) {
        let mut columns = self.shares(job, code.field);
        if self.kind != Kind::Up {
            return (columns.remove(0).1, Vec::new());
        }
        let sheet = job.tally(self.pass).sheets[job.committee(CommitteeId(self.committee)).level - 1];
        let mut rows = basis(code, columns.iter().map(|(seat, column)| (*seat, &column[..]))).unwrap();
        let masks = rows.split_off(code.slots * sheet.blocks);
        rows.truncate(sheet.rows);
        (rows, masks)
    }
}

/// The first elements of a message.
pub fn unpacked<K: Field>(field: K, bytes: &[u8], len: usize) -> Option<Vec<K::Element>> {
    let mut elements = vec![field.element(0); len];
    field.unpack(bytes.get(..field.packed_len(len))?, &mut elements).map(|()| elements)
}

/// Rewrites the shares in a message of a hop at the root.
pub fn alter<K: Field>(
    batch: &Batch,
    field: K,
    message: &mut Outbound,
    change: impl FnOnce(&mut [K::Element]),
) {
    let Kind::Open(hop) = batch.kind else { return };
    let mut shares =
        unpacked(field, &message.body, batch.job.tally(batch.pass).hop_len(hop).unwrap()).unwrap();
    change(&mut shares);
    field.pack(&shares, &mut message.body);
}

/// The basis of the rows through the first columns, if there are enough.
pub fn basis<'a, K: Field>(
    code: &Code<K>,
    columns: impl IntoIterator<Item = (usize, &'a [K::Element])>,
) -> Option<Vec<K::Element>> {
    let columns: Vec<_> = columns.into_iter().collect();
    Some(code.rebuild(columns.get(..code.dimension())?).to_vec())
}

/// Whether the members' columns lie on rows of this `dimension`.
pub fn are_consistent<K: Field>(
    code: &Code<K>,
    dimension: usize,
    columns: &[(usize, Vec<K::Element>)],
) -> bool {
    let Some((known, rest)) = columns.split_at_checked(dimension) else { return true };
    let known = || known.iter().map(|(seat, column)| (code.point(*seat), &column[..]));
    rest.iter().all(|(seat, column)| *code.interpolate(known(), [code.point(*seat)], column.len()) == *column)
}
