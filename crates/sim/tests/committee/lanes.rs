//! Several segments under way at once.

use std::collections::BTreeMap;
use std::time::Duration;

use hushsum::committee::{Failure, Plan};
use hushsum::{DType, Layout, OnExit, Options, Rule};
use hushsum_sim::committee::Role;
use hushsum_sim::network::{Transit, instant};

use crate::fixture::{Fixture, NOBODY, short_search};
use crate::tap::attack;

/// Each link carries one message at a time. The virtual clock makes the times exact.
#[test]
fn lanes_give_the_same_result_and_keep_a_long_link_busy() {
    let [(one, alone), (four, together)] = [1, 4].map(|lanes| {
        let fixture = Fixture::new(Rule::Median, 5, 80_000, &short_search(1), 0).in_segments(10_000, lanes);
        let mut free_at = BTreeMap::new();
        let mut link = |Transit { now, from, to, bytes }: Transit| {
            let free_at: &mut Duration = free_at.entry((from, to)).or_default();
            *free_at = now.max(*free_at) + Duration::from_micros(10) * bytes.len() as u32;
            Some(*free_at - now + Duration::from_millis(50))
        };
        let run = fixture.run(|_| Role::Honest, &mut link);
        assert_eq!(fixture.verify(&run, &[]), NOBODY);
        (run.outcomes[0].clone().unwrap().unwrap().value, run.elapsed)
    });
    assert!(one == four && together < alone * 2 / 3, "{together:?} for {alone:?}");
}

#[test]
fn a_long_update_gets_lanes_and_a_short_one_does_not() {
    let lanes = |dim| {
        Plan::new(Rule::Median, 5, &Layout::flat(DType::Float32, dim), &Options::default())
            .unwrap()
            .schedule()
            .lanes()
    };
    assert_eq!([1000, 1_000_000, 100_000_000].map(lanes), [1, 4, 4]);
}

#[test]
fn a_party_that_counts_in_one_lane_only_has_left() {
    for on_exit in [OnExit::Continue, OnExit::Fail] {
        let options = Options { on_exit: Some(on_exit), ..short_search(1) };
        let fixture = Fixture::new(Rule::Median, 5, 40, &options, 0).in_segments(10, 2);
        let (run, _) = attack(&fixture, |_, batch, messages| {
            messages.retain(|_| (batch.me, batch.pass.index % 2) != (3, 1))
        });
        match on_exit {
            OnExit::Continue => assert_eq!(fixture.verify(&run, &[3]), [3]),
            OnExit::Fail => assert_eq!(Fixture::failure(&run, 0), Failure::Left { parties: vec![3] }),
        }
        let absent = fixture.run(|party| if party == 3 { Role::Absent } else { Role::Honest }, &mut instant);
        assert_eq!(fixture.verify(&absent, &[3]), [3]);
    }
}
