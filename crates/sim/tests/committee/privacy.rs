//! What `t` members of every committee see depends on the honest inputs only through the stated output.

use hushsum::committee::Plan;
use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{
    Accusation, Accuse, Answer, CommitteeId, Context, Kind, PartyId, Pass, Pieces, SeatId, Shared, lengths,
};
use hushsum::crypto::{Digest, ExchangeKey, Secret};
use hushsum::{DType, Layout, OnExit, Options, Rng, Rule, Update};
use hushsum_math::bits::{BitRows, Packing};
use hushsum_math::proof::Challenge;
use hushsum_math::{Ext, F, Large};
use hushsum_sim::committee::{Batch, Outbound, forge};
use hushsum_sim::generate;
use hushsum_sim::network::{Network, instant};

use crate::common::leakage::{FAIR, Span, bias};
use crate::common::sweep::on_one_thread;
use crate::complaints::committee;
use crate::fixture::{Fixture, Tuning, counted, identity, places, seated, short_search};
use crate::tap::{Tap, attack, basis};

fn coins(draw: u64) -> Secret {
    Rng::insecure_from_seed(draw).secret()
}

/// The values of every row of a real dealing by seat 0: in each slot, and then at each seat.
fn deal(context: &Context, word: u64, draw: u64) -> (Vec<Vec<F>>, Digest, Vec<[Ext; 2]>) {
    let (code, len) = (&context.code, context.format.shape.column_len());
    let bits =
        BitRows::new(&Packing::new(code.slots, [code.slots * context.format.shape.bit_rows]), &[&[word]]);
    let mut shared = Shared::new(context, SeatId(0), &bits, &coins(draw));
    let basis = basis(code, shared.columns().into_iter().map(|(seat, column)| (seat.0, &*column))).unwrap();
    let points = [&basis[..code.slots * len], &code.encode(&basis, len, 0..code.members)].concat();
    let proved = shared.prove();
    (
        points.chunks(len).map(<[F]>::to_vec).collect(),
        proved.commitment,
        bytemuck::cast_slice(&proved.proof).to_vec(),
    )
}

/// Beside its columns, a coalition sees the two folded polynomials, and the sumcheck's messages, each plus a
/// pad from the first slot. For given challenges all but the messages is linear, and these are hidden if
/// the pads are uniform. So must the random rows be, which later hide the hand-ups.
#[test]
fn a_dealing_and_its_proof_are_uniform_among_those_that_pass() {
    let options = Options { committees: Some(2), ..short_search(2) };
    let job = Fixture::packed(Rule::Median, generate(16, 6, 0), &options, 0).job;
    let context = job.context(CommitteeId(0), Pass::default(), &[0; 32]).unwrap();
    let (code, shape) = (&context.code, context.format.shape);
    assert!(code.slots > 1 && shape.random_rows > 0);
    let random = shape.bit_rows..shape.bit_rows + shape.random_rows;
    let (blinding, pads) = (random.end..random.end + 4, random.end + 4..shape.column_len());

    let (points, commitment, proof) = deal(&context, 0, 0);
    let challenge = Challenge::new(shape, &commitment, &proof[..shape.rounds()]);
    let published =
        |points: &[Vec<F>]| Vec::from_iter(points[..code.dimension()].iter().map(|at| challenge.fold(at)));
    assert_eq!(published(&points), proof[shape.rounds()..]);

    let view = |points: &[Vec<F>], coalition: &[usize]| -> Vec<F> {
        let columns = coalition.iter().map(|seat| &points[code.slots + seat][..]);
        let hidden = points[..code.slots].iter().map(|slot| &slot[random.clone()]);
        let parts: Vec<&[F]> = columns.chain(hidden).chain([&points[0][pads.clone()]]).collect();
        [&parts.concat()[..], bytemuck::cast_slice(&published(points))].concat()
    };
    let draws = |word| {
        Vec::from_iter((0..4 * shape.column_len() as u64 + 64).map(|draw| deal(&context, word, draw).0))
    };
    let (zeros, others) =
        on_one_thread(|| (draws(0), [1, 0b100000, 0b111111].map(|word| deal(&context, word, 0).0)));
    for coalition in (1..code.members).flat_map(|a| (1..a).map(move |b| [a, b])) {
        let span = Span::of(Large, |draw| view(&zeros[draw as usize], &coalition));
        // Each column folds to both polynomials, and the first slot's pads fold to the second.
        let checks = 4 * (2 * coalition.len() + 1);
        assert_eq!(span.rank(), view(&points, &coalition).len() - checks, "{coalition:?}");
        assert!(others.iter().all(|other| span.contains(view(other, &coalition))), "{coalition:?}");
    }

    let too_many = Span::of(Large, |draw| view(&zeros[draw as usize], &[1, 2, 3]));
    assert!(!too_many.contains(view(&others[0], &[1, 2, 3])));
    let unblinded = |points: &[Vec<F>]| {
        let mut points = points.to_vec();
        points.iter_mut().for_each(|at| at[blinding.clone()].fill(F::ZERO));
        view(&points, &[1, 2])
    };
    assert!(!Span::of(Large, |draw| unblinded(&zeros[draw as usize])).contains(unblinded(&others[0])));
}

/// Whole runs, as a coalition sees them.
struct Watch {
    rule: Rule,
    parties: usize,
    options: Options,
    coalition: Vec<usize>,
    /// An honest party that the network cuts off, so that fewer honest dealers make the fresh rows.
    muted: Option<usize>,
}

impl Watch {
    /// The coalition fills `t` seats of every committee, from the root down. It takes the last ones, since a
    /// hand-up gives the first nothing but fresh rows.
    fn new(rule: Rule, parties: usize, options: Options) -> Self {
        let mut watch = Self { rule, parties, options, coalition: Vec::new(), muted: None };
        let fixture = watch.fixture(&vec![vec![0.0]; parties]);
        watch.coalition = fixture.crowd(seated(&fixture.job).rev());
        watch
    }

    fn fixture(&self, inputs: &[Vec<f64>]) -> Fixture {
        let tuning = Tuning { most_slots: true, large_field: true, ..Tuning::default() };
        Fixture::tuned(
            self.rule,
            inputs.iter().cloned().map(Update::from).collect(),
            &self.options,
            tuning,
            0,
        )
    }

    /// The honest parties that count hold these values in turn, and the others zeros.
    fn holding<const N: usize>(&self, values: &[[f64; N]]) -> Fixture {
        let mut values = values.iter().cycle();
        let is_counted = |party| !self.coalition.contains(&party) && Some(party) != self.muted;
        let input = |party| if is_counted(party) { values.next().unwrap().to_vec() } else { vec![0.0; N] };
        self.fixture(&Vec::from_iter((0..self.parties).map(input)))
    }

    /// Every share that an honest party sends the coalition, whose own coins are fixed. The rows of the
    /// proofs are left to the test above.
    fn view(&self, fixture: &Fixture, draw: u64) -> Vec<F> {
        let (tap, job, mut network) = (Tap::default(), &fixture.job, Network::default());
        for party in 0..self.parties {
            let seed = party as u64 + if self.coalition.contains(&party) { 0 } else { (draw + 1) << 8 };
            let mute = Box::new(|_: &Batch, messages: &mut Vec<Outbound>| messages.clear());
            let script = if Some(party) == self.muted { mute } else { tap.listen() };
            let bare = fixture.bare(party, script, Rng::insecure_from_seed(seed));
            network.add(party, || Ok(bare));
        }
        let run = network.run(&mut instant, &mut |_| true);
        assert!(self.coalition.iter().all(|&party| matches!(run.outcomes[party], Some(Ok(_)))));

        let mut view = Vec::new();
        for mut sent in tap.take().into_iter().filter(|sent| !self.coalition.contains(&sent.party)) {
            let members = &crate::fixture::members(job, sent.committee);
            sent.messages.retain(|message| self.coalition.contains(&members[message.seat]));
            let trailer = match sent.kind {
                Kind::Round(DEAL) => {
                    let format = sent.context(job).format;
                    let zero_rows =
                        if format.shape.zero_rows > 0 { format.sections().zero_rows() } else { 0..0 };
                    for (_, column, _) in sent.columns(job, Large) {
                        view.extend(&column[..format.shape.bit_rows + format.shape.random_rows]);
                        view.extend(&column[zero_rows.clone()]);
                    }
                    continue;
                }
                Kind::Up => lengths::CLAIM,
                Kind::Open(_) | Kind::Down => 0,
                _ => continue,
            };
            for Outbound { body, .. } in &sent.messages {
                view.extend(F::slice(&body[..body.len() - trailer]).unwrap());
            }
        }
        view
    }

    /// Checks that the first two inputs give the same distribution of views, and that the third does not.
    fn compare<const N: usize>(&self, inputs: [&[[f64; N]]; 3]) {
        let [one, alike, unlike] = inputs.map(|values| self.holding(values));
        on_one_thread(|| {
            let [span, other] =
                [&one, &alike].map(|fixture| Span::of(Large, |draw| self.view(fixture, draw)));
            assert!(span.contains(self.view(&alike, u32::MAX.into())), "the view tells the inputs apart");
            assert_eq!(span.rank(), other.rank());
            assert!(!span.contains(self.view(&unlike, 0)), "the test cannot see even the stated output");
        });
    }
}

fn search(faulty: usize, committees: usize, steps: u32) -> Options {
    counted(hidden_search(faulty, committees, steps))
}

fn hidden_search(faulty: usize, committees: usize, steps: u32) -> Options {
    Options { bits: Some(steps), committees: Some(committees), fanout: Some(2), ..short_search(faulty) }
}

#[test]
fn an_opening_shows_the_counts_and_not_who_cast_them() {
    let one = [[-0.9, 0.2], [-0.2, 0.7], [0.2, 0.7], [0.2, -0.9], [0.7, 0.2], [0.9, 0.9]];
    let alike = [[0.3, 0.6], [0.8, 0.1], [-0.8, 0.8], [0.6, 0.4], [0.4, -0.6], [-0.1, 0.6]];
    let mut unlike = one;
    unlike[5][0] = -0.9;
    for on_exit in [OnExit::Continue, OnExit::Fail] {
        let options = Options { on_exit: Some(on_exit), ..search(2, 1, 2) };
        Watch::new(Rule::Median, 8, options).compare([&one, &alike, &unlike]);
    }
}

/// Products are not linear in the coins, so this shows only that no linear equation gives a count away.
#[test]
fn the_root_of_a_tree_sees_the_verdict_and_no_count() {
    let [low, high] = [[-0.5], [0.5]];
    let inputs: [&[[f64; 1]]; 3] = [&[high], &[high, high, high, high, low], &[low]];
    Watch::new(Rule::Median, 9, hidden_search(1, 2, 1)).compare(inputs);
    let with_counts = Watch::new(Rule::Median, 9, search(1, 2, 1));
    with_counts.compare([inputs[0], inputs[0], inputs[1]]);
}

/// The first two inputs put the low values under different children of the root.
#[test]
fn hand_ups_show_no_count_of_a_single_committee() {
    for (parties, options) in [(16, search(1, 4, 2)), (16, search(2, 2, 1))] {
        let watch = Watch::new(Rule::Median, parties, options);
        let (job, honest) =
            (watch.holding(&[[0.0]]).job, || (0..parties).filter(|party| !watch.coalition.contains(party)));
        let root = job.seating().committees.last().unwrap();
        assert_eq!(
            root.members.iter().filter(|party| watch.coalition.contains(&party.0)).count(),
            job.code(CommitteeId(0)).tolerated
        );
        let low_in = |low: &[usize]| {
            let is_low = |party| low.contains(&places(&job, party).next().unwrap().0);
            Vec::from_iter(
                honest().map(|party| if is_low(PartyId(party).0) { [-0.7, 0.2] } else { [0.2, -0.7] }),
            )
        };
        let last = job.plan().tree().levels[0] - 1;
        watch.compare([&low_in(&[0]), &low_in(&[last]), &low_in(&[0, last])]);
    }
}

#[test]
fn hand_ups_hide_as_much_when_the_network_cuts_an_honest_dealer_off() {
    let mut watch = Watch::new(Rule::Median, 8, search(1, 2, 1));
    let job = watch.holding(&[[0.0]]).job;
    let is_free = |party: &usize| {
        !watch.coalition.contains(party) && job.seating().places(PartyId(*party)).count() == 1
    };
    watch.muted = (0..8).find(is_free);
    let one_low = |at: usize| Vec::from_iter((0..5).map(|party| [if party == at { -0.5 } else { 0.5 }]));
    for other in 1..5 {
        watch.compare([&one_low(0), &one_low(other), &one_low(5)]);
    }
}

#[test]
fn below_the_root_not_even_the_counts_show() {
    let mut watch = Watch::new(Rule::Median, 8, search(1, 2, 1));
    let fixture = watch.holding(&[[0.0]]);
    watch.coalition =
        fixture.crowd((0..8).filter(|party| !crate::fixture::members(&fixture.job, 2).contains(party)));
    assert_eq!(watch.coalition.len(), 2);
    watch.compare([&[[-0.5]], &[[-0.5], [-0.5], [0.5]], &[[0.5]]]);
}

#[test]
fn a_bounded_mean_shows_the_sum_of_each_limb_and_no_count_of_a_bit() {
    let mean = |bits: u32, keys: [[u64; 3]; 3]| {
        let value = |key: u64| [(key + 1) as f64 / (1u64 << (bits - 1)) as f64 - 1.0];
        let [one, alike, unlike] = keys.map(|keys| keys.map(value));
        Watch::new(Rule::BoundedMean, 4, hidden_search(1, 1, bits)).compare([&one, &alike, &unlike]);
    };
    mean(3, [[7, 1, 0], [2, 3, 3], [7, 1, 1]]);
    // Four parties fill limbs of 27 bits, above one of 5. A carry between them shows, though the mean is the same.
    let half = 1 << 26;
    mean(32, [[2 * half + 7, 33, 0], [half + 2, half + 3, 35], [2 * half + 31, 9, 0]]);
}

#[test]
fn a_bounded_mean_has_one_limb_by_default() {
    for parties in [4, 63, 64, 100, 128, 5000] {
        let (layout, options) =
            (Layout::flat(DType::Float32, 1), Options { faulty: Some(1), ..Options::default() });
        let plan = Plan::new(Rule::BoundedMean, parties, &layout, &options).unwrap();
        let bits = plan.definition().resolution().bits.unwrap();
        assert!(
            (parties as u64) << bits < 1 << F::BITS && (bits == 24 || (parties as u64) << bits >= 1 << 29)
        );
        assert!(plan.guarantees().concat().contains("the exact sums"));
    }
}

/// The key that an accuser shares with a dealer, as an attacker would derive it.
fn decrypt(context: &Context, key: &Secret, answer: &Answer) -> Vec<u8> {
    let Accusation { accuser, dealer, key: public, .. } = answer.accusation;
    let binding = (context.digest, (accuser, dealer, public), answer.dealer_key);
    let shared = ExchangeKey::from_secret(key).agree(&answer.dealer_key, "answer", &binding).unwrap();
    let mut piece = answer.piece.clone();
    shared.open(answer.asker.0 as u64, &mut piece).unwrap();
    piece
}

#[test]
fn a_false_accuser_gets_only_what_it_was_dealt() {
    let fixture = committee(2, 1);
    let (_, tap) = attack(&fixture, |_, batch, messages| match (batch.me, batch.kind) {
        (0 | 1, Kind::Round(REPORT)) => {
            messages.iter_mut().for_each(|message| message.write(&None::<Digest>))
        }
        (0 | 1, Kind::Round(ACCUSE)) => {
            // Seats 0 and 1 get seeds from dealer 6, and columns from dealer 3.
            let accusations = [3, 6].map(|dealer| forge::accusation(batch, dealer, &coins(0))).into();
            let accuse = Accuse { digests: Vec::new(), accusations };
            messages.iter_mut().for_each(|message| message.write(&accuse));
        }
        _ => {}
    });
    for dealer in [3, 6] {
        let dealt = tap.find(|sent| (sent.party, sent.kind) == (dealer, Kind::Round(DEAL))).remove(0);
        let (context, answers) =
            (dealt.context(&fixture.job), tap.sent_by::<Vec<Answer>>(dealer, ANSWER).concat());
        assert!(answers.len() >= 2 * context.code.dimension());
        for answer in answers {
            let known =
                context.code.spread(&dealt.messages[answer.accusation.accuser].body, [answer.asker.0]);
            assert_eq!(decrypt(&context, &coins(0), &answer), bytemuck::cast_slice::<_, u8>(&known));
        }
    }
}

/// The cheaters may pass on every piece of an answer, to any number of accusations. Even those of a
/// message that they know must look like noise, alone and side by side.
#[test]
fn the_answers_to_an_honest_accuser_are_noise() {
    let job = Fixture::new(Rule::Median, 4, 10_000, &short_search(1), 0).job;
    let context = job.context(CommitteeId(0), Pass::default(), &[0; 32]).unwrap();
    let xor = |a: &[u64], b: &[u64]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a ^ b));
    for byte in [0, 0xff] {
        let pieces = Pieces::new(&context, &vec![byte; context.dealing_len(SeatId(0), SeatId(2))]);
        let worst = |read: &dyn Fn(&Secret, &Answer) -> Vec<u8>| {
            let answers = [1, 2].map(coins).into_iter().flat_map(|key| {
                let accusation = Accusation::new(
                    &context,
                    SeatId(2),
                    SeatId(0),
                    ExchangeKey::from_secret(&key).public(),
                    &identity(2),
                );
                let answers = accusation.answer(
                    &context,
                    &pieces,
                    &[SeatId(0), SeatId(1), SeatId(2), SeatId(3)],
                    &coins(0),
                    &identity(0),
                );
                answers.into_iter().map(move |answer| bytemuck::pod_collect_to_vec(&read(&key, &answer)))
            });
            let seen: Vec<Vec<u64>> = answers.collect();
            let pairs = (0..seen.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
            pairs.map(|(a, b)| xor(&seen[a], &seen[b])).chain(seen.clone()).map(bias).fold(0.0, f64::max)
        };
        assert!(worst(&|_, answer| answer.piece.clone()) < FAIR);
        assert!(worst(&|key, answer| decrypt(&context, key, answer)) > FAIR, "with the key, they are not");
    }
}
