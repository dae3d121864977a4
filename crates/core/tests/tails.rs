//! The planners' floating-point tails, against counts of samples in exact integers.

use hushsum::chance::Hypergeometric;
use hushsum::committee::Plan;
use hushsum::committee::internals::{Committee, Seating};
use hushsum::{DType, Layout, Options, Rule, Seed};
use num_bigint::BigUint;
use num_traits::{One, ToPrimitive, Zero};

/// The ways to choose 0, 1, ... `most` of `all` things.
fn binomials(all: usize, most: usize) -> Vec<BigUint> {
    let mut row = vec![BigUint::one()];
    for chosen in 0..most {
        row.push(&row[chosen] * all.saturating_sub(chosen) / (chosen + 1));
    }
    row
}

/// An exact probability.
struct Odds {
    bad: BigUint,
    all: BigUint,
}

impl Odds {
    /// The samples that hold more than `most` marked parties: all but those that hold fewer.
    fn above(Hypergeometric { parties, marked, drawn }: Hypergeometric, most: usize) -> Self {
        let (inside, outside) = (binomials(marked, most.min(drawn)), binomials(parties - marked, drawn));
        let good: BigUint = inside.iter().zip(outside.iter().rev()).map(|(a, b)| a * b).sum();
        let all = binomials(parties, drawn).pop().unwrap();
        Self { bad: &all - good, all }
    }

    fn plus(self, copies: usize, other: Self) -> Self {
        Self { bad: self.bad * &other.all + other.bad * &self.all * copies, all: self.all * other.all }
    }

    fn is_within(&self, bits: u32) -> bool {
        (&self.bad << bits) <= self.all
    }

    #[track_caller]
    fn assert_near(&self, computed: f64) {
        let exact = ((&self.bad << 1000u32) / &self.all).to_f64().unwrap() * 0.5f64.powi(1000);
        assert!(
            (computed - exact).abs() <= 1e-10 * exact + 1e-250,
            "computed {computed:e}, exactly {exact:e}"
        );
    }
}

#[test]
fn every_small_tail_is_exact() {
    for parties in 1..=14 {
        for (marked, drawn) in
            (0..=parties).flat_map(|marked| (0..=parties).map(move |drawn| (marked, drawn)))
        {
            let draw = Hypergeometric { parties, marked, drawn };
            (0..=drawn).for_each(|most| Odds::above(draw, most).assert_near(draw.above(most)));
        }
    }
}

#[test]
fn deep_tails_are_exact_and_their_bounds_are_the_least() {
    let draws = [
        (100, 24, 50),
        (1_000, 100, 200),
        (1_000, 330, 900),
        (16_384, 7_000, 600),
        (1_000_000, 3, 500),
        (1_000_000, 100_000, 350),
        (1_000_000, 250_000, 2_000),
        (1_000_000, 900_000, 1_000),
        (1 << 24, 1 << 22, 1_000),
    ];
    for (parties, marked, drawn) in draws {
        let draw = Hypergeometric { parties, marked, drawn };
        for bits in [2, 40, 104, 124] {
            let most = draw.most(0.5f64.powi(bits as i32));
            let odds = Odds::above(draw, most);
            odds.assert_near(draw.above(most));
            assert!(odds.is_within(bits), "{draw:?}: {most} is unsafe at 2^-{bits}");
            let is_least = most == 0 || !Odds::above(draw, most - 1).is_within(bits);
            assert!(is_least, "{draw:?}: {most} is wasteful at 2^-{bits}");
        }
    }
}

#[test]
fn committee_plans_fail_as_rarely_as_they_say() {
    let networks = [(100, 24), (1_000, 50), (10_007, 1_000), (1_000_000, 100_000), (1_000_000, 200_000)];
    let mut trees = 0;
    for (parties, faulty) in networks {
        for (seed, bits) in [(Seed::Beacon, 40), (Seed::Roster, 104)] {
            let options = Options { faulty: Some(faulty), seed, ..Options::default() };
            let plan = Plan::new(Rule::Median, parties, &Layout::flat(DType::Float32, 1), &options).unwrap();
            // The committees as they are really seated, and not as the planner counts them.
            let tree = Seating::new(plan.tree(), &[7; 32]);
            let size = |seated: &Committee| (seated.members.len(), plan.tree().size(seated.level).tolerated);
            let mut sizes = Vec::from_iter(tree.committees.iter().map(size));
            sizes.sort_unstable();
            let never = Odds { bad: BigUint::zero(), all: BigUint::one() };
            let union = sizes.chunk_by(PartialEq::eq).fold(never, |union, alike| {
                let (drawn, tolerated) = alike[0];
                union.plus(
                    alike.len(),
                    Odds::above(Hypergeometric { parties, marked: faulty, drawn }, tolerated),
                )
            });
            union.assert_near(plan.failure_probability());
            assert!(union.is_within(bits), "{:?}", plan.tree());
            trees += usize::from(!union.bad.is_zero());
        }
    }
    assert!(trees >= 6, "only {trees} of the plans leave anything to chance");
}
