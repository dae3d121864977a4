//! All that `t` members of a small committee see is distributed alike for any two sets of inputs with the same median.
//!
//! Every coordinate holds the same values. Rows mix only with those a fixed *period* away, so the elements that lie
//! that far apart, in all messages of a pass, are one whole view. A single run thus gives thousands of independent views.

use hushsum::committee::internals::round::DEAL;
use hushsum::committee::internals::{CommitteeId, Kind, Pass};
use hushsum::{OnExit, Options, Reveal, Rule, Update};
use hushsum_math::{Field, Small};
use hushsum_sim::committee::{Batch, Outbound};
use rand::prelude::*;

use crate::common::leakage::Span;
use crate::fixture::{Fixture, Tuning, short_search};
use crate::tap::{Sent, alter, attack};

const PERIOD: usize = 6000;

/// The values of the honest parties in turn. The coalition holds zeros, and the median is zero.
const NOBODY_CHANGES: &[f32] = &[0.0];
const A_LONE_ROW_RISES: &[f32] = &[0.7, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
const A_LONE_ROW_FALLS: &[f32] = &[0.0, -0.2, 0.0, 0.0, 0.0, 0.0, 0.0];
const ALL_CHANGE: &[f32] = &[0.7, -0.7, 0.2, -0.2];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Conduct {
    Follows,
    /// Sends each member other random shares in every hop.
    Lies,
    /// Sends its shares to every second member only.
    Withholds,
    /// Damages an honest member's dealing, which starts a dispute.
    Garbles,
}

#[derive(Debug, Clone, Copy)]
struct Watch {
    parties: usize,
    faulty: usize,
    tuning: Tuning,
    reveal: Reveal,
    conduct: Conduct,
}

/// For each position in a view, its value in every view.
type Views = Vec<Vec<u8>>;

impl Watch {
    fn new(parties: usize, faulty: usize, two_hops: bool, conduct: Conduct) -> Self {
        let tuning = Tuning { most_slots: true, two_hops, ..Tuning::default() };
        Self { parties, faulty, tuning, reveal: Reveal::Result, conduct }
    }

    /// The coalition has the first seats. Its views of each pass are of all shares that it gets and that it deals.
    fn views(self, honest: &[f32], seed: u64) -> (Small, Vec<Views>) {
        let Self { parties, faulty, tuning, conduct, .. } = self;
        let slots =
            if self.reveal == Reveal::Result { parties + 1 - 4 * faulty } else { parties + 1 - 3 * faulty }
                / 2;
        let values = [&vec![0.0; faulty][..], &honest.repeat(parties)].concat();
        let update = |&value: &f32| Update::from(vec![value; slots.max(1) * (parties - 2 * faulty) * PERIOD]);
        let (reveal, on_exit) = (Some(self.reveal), Some(OnExit::Fail));
        let options = Options { bits: Some(2), reveal, on_exit, ..short_search(faulty) };
        let fixture = Fixture::tuned(
            Rule::Median,
            values[..parties].iter().map(update).collect(),
            &options,
            tuning,
            seed,
        );
        let (job, field) = (&fixture.job, fixture.job.plan().tree().prime.unwrap());

        let (run, tap) = attack(&fixture, |_, batch: &Batch, messages: &mut Vec<Outbound>| {
            let rng = &mut StdRng::seed_from_u64(batch.me as u64);
            let mut scramble =
                |shares: &mut [u8]| shares.fill_with(|| rng.random_range(0..field.order() as u8));
            match (conduct, batch.kind) {
                _ if batch.me >= faulty => {}
                (Conduct::Lies, Kind::Open(_)) => {
                    messages.iter_mut().for_each(|message| alter(batch, field, message, &mut scramble));
                }
                (Conduct::Withholds, Kind::Open(_)) => messages.retain(|message| message.seat % 2 == 0),
                (Conduct::Garbles, Kind::Round(DEAL)) => messages.last_mut().unwrap().body.push(0),
                _ => {}
            }
        });
        assert!(fixture.verify(&run, &Vec::from_iter(0..faulty)).is_empty());
        assert!(run.outcomes[faulty].clone().unwrap().unwrap().value == update(&0.0));

        let mut sent = tap.take();
        sent.sort_by_key(|sent| (sent.party, sent.kind));
        let seen = |sent: &Sent| {
            let is_seen = |seat: usize| seat < faulty || sent.party < faulty;
            match sent.kind {
                Kind::Round(DEAL) => {
                    let sections =
                        job.context(CommitteeId(0), sent.pass, &sent.history).unwrap().format.sections();
                    let rows = |column: Vec<u8>| {
                        [&column[..sections.random_rows().end], &column[sections.zero_rows()]].concat()
                    };
                    Vec::from_iter(
                        sent.columns(job, field)
                            .into_iter()
                            .filter(|dealt| is_seen(dealt.0))
                            .map(|dealt| rows(dealt.1)),
                    )
                }
                Kind::Open(_) if sent.party >= faulty => Vec::from_iter(
                    sent.shares(job, field).into_iter().filter(|hop| is_seen(hop.0)).map(|hop| hop.1),
                ),
                _ => Vec::new(),
            }
        };
        let of_pass = |index: u32| {
            let elements: Vec<u8> =
                sent.iter().filter(|sent| sent.pass.index == index).flat_map(seen).flatten().collect();
            assert!(
                elements.len().is_multiple_of(PERIOD)
                    && job.tally(Pass::default()).packing.rows().is_multiple_of(PERIOD)
            );
            elements.chunks(PERIOD).map(<[u8]>::to_vec).collect()
        };
        (field, (0..job.plan().passes() as u32).map(of_pass).collect())
    }

    /// The first way in which the views of some pass tell the inputs apart.
    fn difference(self, one: &[f32], other: &[f32]) -> Option<&'static str> {
        let ((field, one), (_, other)) = (self.views(one, 1), self.views(other, 2));
        one.iter().zip(&other).find_map(|(one, other)| difference(field, [one, other]))
    }
}

/// Looks for a linear equation that only one side's views satisfy, then for a quadratic one, and then for any two
/// positions whose values come with other frequencies.
fn difference(field: Small, sides: [&Views; 2]) -> Option<&'static str> {
    let differ = |view: &dyn Fn(&Views, usize) -> Vec<u8>| {
        let [one, other] = sides.map(|views| Span::of(field, |draw| view(views, draw as usize)));
        let agree = one.rank() == other.rank()
            && (PERIOD - 40..PERIOD).all(|draw| one.contains(view(sides[1], draw)));
        (!agree, one)
    };
    let (linearly, span) = differ(&|views, draw| views.iter().map(|position| position[draw]).collect());
    if linearly {
        return Some("a linear equation");
    }
    let free = Vec::from_iter(span.free_positions());
    let with_products = |views: &Views, draw: usize| {
        let view = Vec::from_iter(free.iter().map(|&position| views[position][draw]).chain([1]));
        Vec::from_iter(
            (0..view.len())
                .flat_map(|a| (0..=a).map(move |b| (a, b)))
                .map(|(a, b)| field.mul(view[a], view[b])),
        )
    };
    // The elimination takes the sixth power of the positions, so only the smallest committees get it.
    if free.len() <= 60 && differ(&with_products).0 {
        return Some("a quadratic equation");
    }
    let cells = field.order().pow(2) as usize;
    let chi_squared = |(a, b): (usize, usize)| {
        let mut counts = vec![[0.0f64; 2]; cells];
        for (side, views) in sides.into_iter().enumerate() {
            let pairs = views[free[a]].iter().zip(&views[free[b]]);
            pairs.for_each(|(&a, &b)| {
                counts[usize::from(a) * field.order() as usize + usize::from(b)][side] += 1.0
            });
        }
        counts.iter().map(|[one, other]| (one - other).powi(2) / (one + other).max(1.0)).sum::<f64>()
    };
    let step = free.len().div_ceil(100);
    let pairs = (0..free.len()).flat_map(|a| (a % step..a).step_by(step).map(move |b| (a, b)));
    // Eight deviations, which chance passes less than once in a hundred million pairs.
    pairs
        .map(chi_squared)
        .any(|found| found > cells as f64 + 8.0 * (2.0 * cells as f64).sqrt())
        .then_some("frequencies")
}

#[test]
fn five_parties_see_no_count() {
    for (two_hops, conduct, other) in [
        (false, Conduct::Follows, A_LONE_ROW_RISES),
        (true, Conduct::Follows, A_LONE_ROW_FALLS),
        (true, Conduct::Lies, ALL_CHANGE),
        (false, Conduct::Lies, A_LONE_ROW_FALLS),
        (true, Conduct::Withholds, A_LONE_ROW_RISES),
        (true, Conduct::Garbles, A_LONE_ROW_RISES),
    ] {
        let watch = Watch::new(5, 1, two_hops, conduct);
        assert_eq!(watch.difference(NOBODY_CHANGES, other), None, "{watch:?}");
    }
}

/// Four parties have a phantom, whose coins differ from row to row but not from run to run.
#[test]
fn other_committees_see_no_count() {
    for watch in [
        Watch::new(4, 1, false, Conduct::Follows),
        Watch::new(7, 1, false, Conduct::Lies),
        Watch::new(7, 1, true, Conduct::Follows),
        Watch::new(9, 2, true, Conduct::Lies),
    ] {
        assert_eq!(watch.difference(A_LONE_ROW_FALLS, A_LONE_ROW_RISES), None, "{watch:?}");
    }
}

#[test]
fn a_wide_step_shows_no_count() {
    let watch = Watch::new(5, 1, false, Conduct::Lies);
    let watch = Watch { tuning: Tuning { extra_width: 1, ..watch.tuning }, ..watch };
    assert_eq!(watch.views(ALL_CHANGE, 0).1.len(), 1);
    assert_eq!(watch.difference(NOBODY_CHANGES, ALL_CHANGE), None);
}

#[test]
fn the_same_test_sees_counts_that_are_opened() {
    for (parties, faulty, two_hops) in [(5, 1, false), (5, 1, true), (9, 2, true)] {
        let watch =
            Watch { reveal: Reveal::Counts, ..Watch::new(parties, faulty, two_hops, Conduct::Follows) };
        for other in [A_LONE_ROW_RISES, A_LONE_ROW_FALLS, ALL_CHANGE] {
            assert_eq!(watch.difference(NOBODY_CHANGES, other), Some("a linear equation"), "{watch:?}");
        }
        assert_eq!(watch.difference(ALL_CHANGE, ALL_CHANGE), None, "{watch:?}");
    }
}
