//! Whole runs of real parties, in which one party's messages are edited before they are sealed.
//!
//! An input is two bytes that pick a stage and the cheater, and then [`Edit`]s.

use std::time::Duration;

use hushsum::committee::dealing::Shared;
use hushsum::committee::message::round::DEAL;
use hushsum::committee::message::{Header, Kind};
use hushsum::committee::{Aggregated, Keys};
use hushsum::crypto::Secret;
use hushsum::{Inputs, Options, Timeouts, Update};
use hushsum_sim::committee::{Letter, Scene, Script, bracket, forge};
use hushsum_sim::network::Transit;

use super::{pick, stages};
use crate::Stage;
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

/// Each stage without edits, and with one of each action.
fn seeds(stages: &[&Stage]) -> Vec<Vec<u8>> {
    let edited = |stage: u8| {
        let edit = move |action: u8| vec![stage, action, (3 * action + stage) % 7, 0, action, 250, 255, 1];
        (0..ACTIONS.len() as u8).map(edit).chain([vec![stage, 0]])
    };
    (0..stages.len() as u8).flat_map(edited).collect()
}

fn sums() -> Vec<&'static Stage> {
    stages(|stage| stage.has_server() && stage.parties() < 10)
}

/// Everyone ends, and a result that has no cheater's upload in it is right. The cheater may be the server.
pub fn sum(input: &[u8]) {
    let [stage, cheater, edits @ ..] = input else { return };
    let (stage, mut editor) = (*pick(&sums(), *stage), Editor::new(edits));
    let cheater = usize::from(*cheater) % (stage.parties() + 1);
    let link = &mut |Transit { from, bytes, .. }: Transit| {
        Some(HOP + if from == cheater { editor.edit(bytes)? } else { Duration::ZERO })
    };
    let mut outcomes = stage.play_sum(link, &mut []).outcomes;
    assert!(outcomes.iter().all(Option::is_some));
    let Some(Some(Ok(Some(sum)))) = outcomes.pop() else { return };
    if !sum.included.contains(&cheater) {
        let updates: Vec<Update> = sum.included.iter().map(|&party| stage.updates[party].clone()).collect();
        let job = stage.sum();
        let inputs = Inputs { base: job.session().base.as_ref(), ..Inputs::new(&updates) };

        assert_eq!(sum.value, hushsum::plain(stage.rule, inputs, &Options::default()).unwrap());
    }
}

pub fn sum_seeds() -> Vec<Vec<u8>> {
    seeds(&sums())
}

/// Those that take few steps, and have no other faulty party.
fn short_searches() -> Vec<&'static Stage> {
    stages(|stage| {
        !stage.has_server()
            && stage.committees().plan().passes() <= 2
            && !matches!(stage.fault, Fault::Vanishes { .. })
    })
}

/// The honest parties all get the same result, inside the bracket, and blame none but the cheater.
pub fn committees(input: &[u8]) {
    let [stage, cheater, edits @ ..] = input else { return };
    let stage = *pick(&short_searches(), *stage);
    let (job, cheater) = (stage.committees(), usize::from(*cheater) % stage.parties());
    let script = Edited { inner: stage.fault.script(), editor: Editor::new(edits) };
    let run = stage.play_committees(Some((cheater, Box::new(script))), &mut |_| Some(HOP), &mut []);

    let honest = || (0..stage.parties()).filter(|&party| party != cheater);
    let result = |party: usize| run.outcomes[party].clone().expect("it ends").expect("it has a result");
    let results: Vec<Aggregated> = honest().map(result).collect();
    for Aggregated { value, excluded, .. } in &results {
        assert!(*value == results[0].value && excluded.iter().all(|&party| party == cheater));
    }
    let resolution = match job.plan().keys() {
        Keys::Linear(grid) | Keys::Mean(grid) => grid.step(),
        _ => 0.0,
    };
    let updates: Vec<&Update> = honest().map(|party| &stage.updates[party]).collect();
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
    fn speak(&mut self, scene: &Scene, letters: &mut Vec<Letter>) {
        self.inner.iter_mut().for_each(|inner| inner.speak(scene, letters));
        letters.retain_mut(|letter| {
            let forgery = self.editor.due().into_iter().find(|edit| edit.action() == Action::Forge);
            if let (Kind::Round(DEAL), Some(edit)) = (scene.kind, forgery) {
                letter.body = forged(scene, edit, letter.seat).into();
            }
            let mut bytes = letter.body.to_vec();
            let delay = self.editor.edit(&mut bytes);
            letter.body = bytes.into();
            delay.map(|delay| letter.delay += delay).is_some()
        });
    }

    fn hear(&mut self, from: usize, header: Header, body: &[u8]) {
        self.inner.iter_mut().for_each(|inner| inner.hear(from, header, body));
    }
}

/// A dealing with one byte changed, under a true commitment and signature.
fn forged(scene: &Scene, edit: Edit, seat: usize) -> Vec<u8> {
    let spoil = |bytes: &mut [u8]| bytes[edit.at(bytes.len())] ^= edit.value;
    let context = scene.context();
    let (bits, in_proof) = (forge::constant_bits(&context, true), edit.count >= 128);
    let mut shared = Shared::new(&context, scene.seat(), &bits, &Secret::new([9; 32]));
    if !in_proof {
        shared.columns().take(1).for_each(|(_, column)| spoil(bytemuck::cast_slice_mut(column)));
    }
    let mut proved = shared.prove();
    if in_proof {
        spoil(bytemuck::cast_slice_mut(&mut proved.proof));
    }
    proved.sign(scene.identity)[seat].to_vec()
}
