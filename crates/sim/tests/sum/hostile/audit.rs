//! Works out what a server and its colluders can read, from all that the honest clients have sent.

use std::collections::{BTreeMap, BTreeSet};

use hushsum::sum::message::{Members, ToServer};

use super::fixture::{Fixture, input};
use crate::attacker;
use crate::common::sweep::Paths;
use crate::driver::to_server;

pub struct Audit {
    fixture: &'static Fixture,
    colluders: Vec<usize>,
    /// The neighbours that each honest upload is masked against.
    uploads: BTreeMap<usize, Vec<usize>>,
    /// The clients that gave up the seed of their self mask.
    unmasked: BTreeSet<usize>,
    /// The shares that came out, by owner and holder: true for the self mask's, false for the mask key's.
    shares: BTreeMap<(usize, usize), bool>,
}

impl Audit {
    pub fn new(fixture: &'static Fixture, colluders: &[usize]) -> Self {
        let (uploads, unmasked, shares) = Default::default();
        Self { fixture, colluders: colluders.into(), uploads, unmasked, shares }
    }

    /// Takes in a client's message. If it is an upload, it answers this list of `sharers`.
    pub fn observe(&mut self, party: usize, message: &[u8], sharers: &Members) {
        let fixture = self.fixture;
        if self.colluders.contains(&party) {
            return;
        }
        if let ToServer::Segment { index: 0, words } = to_server(message) {
            let listed: Vec<usize> =
                fixture.job.neighbours(party).filter(|&other| sharers.contains(other)).collect();
            let masks = listed
                .iter()
                .map(|&other| fixture.pair_masks[&(party, other)])
                .chain([fixture.self_masks[party]]);
            let masked = masks.fold(input(party) as u64, u64::wrapping_add);
            assert_eq!(words, masked.to_le_bytes(), "client {party} left a mask out");
            assert!(self.uploads.insert(party, listed).is_none(), "client {party} uploaded twice");
        }
        let Some((_, shares)) = attacker::released(&fixture.job, party, message) else { return };
        self.unmasked.insert(party);
        for (owner, share) in shares {
            let of_self_mask = share == fixture.self_shares[&(party, owner)];
            let earlier = self.shares.insert((owner, party), of_self_mask);
            assert_ne!(earlier, Some(!of_self_mask), "client {party} released both shares of {owner}");
        }
    }

    fn can_rebuild(&self, owner: usize, self_mask: bool) -> bool {
        let has = |&holder: &usize| {
            self.colluders.contains(&holder) || self.shares.get(&(owner, holder)) == Some(&self_mask)
        };
        self.fixture.job.neighbours(owner).filter(has).count() >= self.fixture.job.plan().threshold()
    }

    fn has_self_mask(&self, owner: usize) -> bool {
        self.unmasked.contains(&owner) || self.can_rebuild(owner, true)
    }

    fn has_mask_key(&self, owner: usize) -> bool {
        self.colluders.contains(&owner) || self.can_rebuild(owner, false)
    }

    /// The least set of honest clients around this one whose sum has no unknown mask, if there is one.
    fn readable_with(&self, party: usize) -> Option<BTreeSet<usize>> {
        let (mut set, mut open) = (BTreeSet::from([party]), vec![party]);
        while let Some(party) = open.pop() {
            self.has_self_mask(party).then_some(())?;
            for &other in self.uploads[&party].iter().filter(|&&other| !self.has_mask_key(other)) {
                self.uploads.get(&other)?.contains(&party).then_some(())?;
                open.extend(set.insert(other).then_some(other));
            }
        }
        Some(set)
    }

    /// Checks what must hold whatever the server does. Returns the honest clients whose sum it can read.
    pub fn check(&self, paths: &mut Paths) -> BTreeSet<usize> {
        let plan = self.fixture.job.plan();
        for party in (0..plan.parties()).filter(|party| !self.colluders.contains(party)) {
            assert!(
                !self.has_self_mask(party) || !self.has_mask_key(party),
                "both secrets of {party} are out"
            );
            paths.note("mask key rebuilt", self.has_mask_key(party));
            paths.note(
                "upload of a dropout kept",
                self.has_mask_key(party) && self.uploads.contains_key(&party),
            );
        }
        let mut sums: BTreeSet<_> =
            self.uploads.keys().filter_map(|&party| self.readable_with(party)).collect();
        assert!(sums.len() <= 1, "there are several sums: {sums:?}");
        let sum = sums.pop_first().unwrap_or_default();
        let least = (plan.minimum_cohort() - self.colluders.len()).max(2);
        assert!(sum.is_empty() || sum.len() >= least, "a partial sum, of {sum:?}");
        paths.note(if sum.is_empty() { "no sum" } else { "sum" }, true);
        paths.note("ring", plan.ring().is_some());
        sum
    }
}
