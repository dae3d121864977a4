//! Whole runs of real parties, in which one party's messages are edited before they are sealed.
//!
//! An input is two bytes that pick a case and the cheater, and then [`Edit`]s.

use std::time::Duration;

use hushsum::committee::Aggregated;
use hushsum::committee::internals::round::DEAL;
use hushsum::committee::internals::{Header, Kind, Shared};
use hushsum::crypto::Secret;
use hushsum::{Inputs, Options, Timeouts, Update};
use hushsum_sim::committee::{Batch, Outbound, Script, bracket, forge};
use hushsum_sim::network::Transit;

use super::{cases, pick};
use crate::Case;
use crate::faults::Fault;
use crate::record::HOP;

/// A change to `count % 4 + 1` of the cheater's messages, from its `first` on.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Edit {
    first: u8,
    count: u8,
    action: u8,
    at: [u8; 2],
    value: u8,
}

/// What an [`Edit`] does. All but `Forge` work on the bytes.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Flip,
    Set,
    Fill,
    Cut,
    Insert,
    Remove,
    Replay,
    Delay,
    Lose,
    /// Changes a dealing's columns or proof, and signs that.
    Forge,
}

const ACTIONS: [Action; 10] = {
    use Action::*;
    [Flip, Set, Fill, Cut, Insert, Remove, Replay, Delay, Lose, Forge]
};

impl Edit {
    fn action(self) -> Action {
        *pick(&ACTIONS, self.action)
    }

    /// A place in something of this length. Negative ones count from the end.
    fn at(self, len: usize) -> usize {
        isize::from(i16::from_le_bytes(self.at)).rem_euclid(len.max(1) as isize) as usize
    }
}

struct Editor {
    edits: Vec<Edit>,
    /// The cheater's messages so far, unedited.
    said: Vec<Vec<u8>>,
}

impl Editor {
    fn new(input: &[u8]) -> Self {
        let edits = input.chunks_exact(size_of::<Edit>()).map(bytemuck::pod_read_unaligned).take(16);
        Self { edits: edits.collect(), said: Vec::new() }
    }

    /// The edits of the next message.
    fn due(&self) -> Vec<Edit> {
        let covers =
            |edit: &Edit| self.said.len().wrapping_sub(edit.first.into()) <= usize::from(edit.count % 4);
        self.edits.iter().copied().filter(covers).collect()
    }

    /// Edits the next message, and says how long to hold it back; `None` loses it.
    fn edit(&mut self, bytes: &mut Vec<u8>) -> Option<Duration> {
        let (due, mut delay) = (self.due(), Duration::ZERO);
        self.said.push(bytes.clone());
        for edit in due {
            let (at, value) = (edit.at(bytes.len()), edit.value);
            match edit.action() {
                Action::Flip => bytes[at..].iter_mut().take(1).for_each(|byte| *byte ^= value),
                Action::Set => bytes[at..].iter_mut().take(1).for_each(|byte| *byte = value),
                Action::Fill => bytes[at..].iter_mut().take(32).for_each(|byte| *byte = value),
                Action::Cut => bytes.truncate(at),
                Action::Insert => bytes.insert(at, value),
                Action::Remove => drop(bytes.drain(at..bytes.len().min(at + usize::from(value)))),
                Action::Replay => bytes.clone_from(pick(&self.said, value)),
                Action::Delay => delay += Timeouts::default().round * u32::from(value) / 16,
                Action::Lose => return None,
                Action::Forge => {}
            }
        }
        Some(delay)
    }
}

/// Each case without edits, and with one of each action.
fn seeds(cases: &[&Case]) -> Vec<Vec<u8>> {
    let edited = |case: u8| {
        let edit = move |action: u8| vec![case, action, (3 * action + case) % 7, 0, action, 250, 255, 1];
        (0..ACTIONS.len() as u8).map(edit).chain([vec![case, 0]])
    };
    (0..cases.len() as u8).flat_map(edited).collect()
}

fn sums() -> Vec<&'static Case> {
    cases(|case| case.has_server() && case.parties() < 10)
}

/// Everyone ends, and a result that has no cheater's upload in it is right. The cheater may be the server.
pub fn sum(input: &[u8]) {
    let [case, cheater, edits @ ..] = input else { return };
    let (case, mut editor) = (*pick(&sums(), *case), Editor::new(edits));
    let cheater = usize::from(*cheater) % (case.parties() + 1);
    let link = &mut |Transit { from, bytes, .. }: Transit| {
        Some(HOP + if from == cheater { editor.edit(bytes)? } else { Duration::ZERO })
    };
    let mut outcomes = case.play_sum(link, &mut []).outcomes;
    assert!(outcomes.iter().all(Option::is_some));
    let Some(Some(Ok(Some(sum)))) = outcomes.pop() else { return };
    if !sum.included.contains(&cheater) {
        let updates: Vec<Update> = sum.included.iter().map(|&party| case.updates[party].clone()).collect();
        let job = case.sum();
        let inputs = Inputs { base: job.session().base.as_ref(), ..Inputs::new(&updates) };

        assert_eq!(sum.value, hushsum::plain(case.rule, inputs, &Options::default()).unwrap());
    }
}

pub fn sum_seeds() -> Vec<Vec<u8>> {
    seeds(&sums())
}

/// Those that take few steps, and have no other faulty party.
fn short_searches() -> Vec<&'static Case> {
    cases(|case| {
        !case.has_server()
            && case.committees().plan().passes() <= 2
            && !matches!(case.fault, Fault::Vanishes { .. })
    })
}

/// The honest parties all get the same result, inside the bracket, and blame none but the cheater.
pub fn committees(input: &[u8]) {
    let [case, cheater, edits @ ..] = input else { return };
    let case = *pick(&short_searches(), *case);
    let (job, cheater) = (case.committees(), usize::from(*cheater) % case.parties());
    let script = Edited { inner: case.fault.script(), editor: Editor::new(edits) };
    let run = case.play_committees(Some((cheater, Box::new(script))), &mut |_| Some(HOP), &mut []);

    let honest = || (0..case.parties()).filter(|&party| party != cheater);
    let result = |party: usize| run.outcomes[party].clone().expect("it ends").expect("it has a result");
    let results: Vec<Aggregated> = honest().map(result).collect();
    for Aggregated { value, excluded, .. } in &results {
        assert!(*value == results[0].value && excluded.iter().all(|&party| party == cheater));
    }
    let resolution = job.plan().definition().resolution().step().unwrap_or(0.0);
    let updates: Vec<&Update> = honest().map(|party| &case.updates[party]).collect();
    assert!(bracket::distance(job.plan(), &updates, None, &results[0].value) <= resolution);
}

pub fn committee_seeds() -> Vec<Vec<u8>> {
    seeds(&short_searches())
}

struct Edited {
    inner: Option<Box<dyn Script>>,
    editor: Editor,
}

impl Script for Edited {
    fn rewrite(&mut self, batch: &Batch, messages: &mut Vec<Outbound>) {
        self.inner.iter_mut().for_each(|inner| inner.rewrite(batch, messages));
        messages.retain_mut(|message| {
            let forgery = self.editor.due().into_iter().find(|edit| edit.action() == Action::Forge);
            if let (Kind::Round(DEAL), Some(edit)) = (batch.kind, forgery) {
                message.body = forged(batch, edit, message.seat).into();
            }
            let mut bytes = message.body.to_vec();
            let delay = self.editor.edit(&mut bytes);
            message.body = bytes.into();
            delay.map(|delay| message.delay += delay).is_some()
        });
    }

    fn observe(&mut self, from: usize, header: Header, body: &[u8]) {
        self.inner.iter_mut().for_each(|inner| inner.observe(from, header, body));
    }
}

/// A dealing with one byte changed, under a true commitment and signature.
fn forged(batch: &Batch, edit: Edit, seat: usize) -> Vec<u8> {
    let spoil = |bytes: &mut [u8]| bytes[edit.at(bytes.len())] ^= edit.value;
    let context = batch.context();
    let (bits, in_proof) = (forge::constant_bits(&context, true), edit.count >= 128);
    let mut shared = Shared::new(&context, batch.seat(), &bits, &Secret::new([9; 32]));
    if !in_proof {
        spoil(shared.columns().swap_remove(0).1);
    }
    let mut proved = shared.prove();
    if in_proof {
        spoil(&mut proved.proof);
    }
    proved.sign(batch.identity)[seat].to_vec()
}
