//! Who masks against whom. Clients stand on a ring, and each one's neighbours are the nearest on both sides.
//! The complete graph is the ring on which that is everyone. A client numbers its neighbours by *slot*.

use super::message::Members;
use super::{Plan, Refusal};
use crate::chance::shuffle;
use crate::{InputError, Session};

#[derive(Debug)]
pub(super) struct Graph {
    /// The client at each position of the ring.
    order: Vec<usize>,
    /// The position of each client.
    positions: Vec<usize>,
    degree: usize,
    /// In ascending order.
    pub witnesses: Vec<usize>,
}

impl Graph {
    pub fn new(plan: &Plan, session: &Session) -> Result<Self, InputError> {
        let parties = plan.parties;
        let (order, mut witnesses) = match plan.ring {
            None => ((0..parties).collect(), (0..plan.witnesses).collect()),
            Some(ring) => {
                let seed = session.seed(ring.seed)?;
                let draw = |purpose, take| shuffle(&seed, (purpose, 0), parties, take);
                (draw("sum ring", parties), draw("sum witnesses", plan.witnesses))
            }
        };
        witnesses.sort_unstable();
        let mut positions = vec![0; parties];
        order.iter().enumerate().for_each(|(position, &party)| positions[party] = position);
        Ok(Self { order, positions, degree: plan.neighbours, witnesses })
    }

    /// The neighbour in a client's `slot`. Those ahead of it come first, and then those behind.
    pub fn neighbour(&self, party: usize, slot: usize) -> usize {
        let parties = self.order.len();
        let ahead = if slot < self.degree / 2 { slot + 1 } else { parties - self.degree + slot };
        self.order[(self.positions[party] + ahead) % parties]
    }

    /// A client's neighbours, slot by slot.
    pub fn neighbours(&self, party: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.degree).map(move |slot| self.neighbour(party, slot))
    }

    /// Each neighbour, with the slot that this client has among its neighbours.
    pub fn slots_at_neighbours(&self, party: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.neighbours(party).zip((0..self.degree).rev())
    }

    pub fn is_witness(&self, party: usize) -> bool {
        self.witnesses.binary_search(&party).is_ok()
    }

    /// Whether a sum over `list` hides its honest members. On the ring, every run of positions must
    /// hold one of them; then masks connect them all, even if the server chose who is missing.
    pub fn check(&self, plan: &Plan, list: &Members) -> Result<(), Refusal> {
        if list.count() < plan.minimum_cohort {
            return Err(Refusal::ShortList { listed: list.count(), needed: plan.minimum_cohort });
        }
        let Some(ring) = plan.ring else { return Ok(()) };
        let listed = |party: &usize| usize::from(list.contains(*party));
        let (first, rest) = self.order.split_at(ring.run);
        let mut members: usize = first.iter().map(listed).sum();
        for (leaving, entering) in self.order.iter().zip(rest.iter().chain(first)) {
            if members <= ring.most_colluders_in_a_run {
                return Err(Refusal::RingCut);
            }
            members = members + listed(entering) - listed(leaving);
        }
        Ok(())
    }
}
