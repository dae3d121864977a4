//! The few sums that all schedules replay. Their clients always draw the same secrets, so one undisturbed
//! run tells what each share is a share of.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hushsum::sum::{Client, Job, Site};
use hushsum::{MemoryLedger, Options, Threat, Update};
use rand::prelude::*;

use crate::desk::{Desk, client_rng};
use crate::snoop::{self, Seed};

/// Clients, colluders, dropouts, and how often to pick them. The last two make rings.
const SIZES: [(usize, usize, usize, u32); 7] =
    [(3, 0, 1, 10), (4, 1, 1, 30), (5, 0, 2, 15), (6, 1, 2, 15), (7, 2, 2, 27), (20, 1, 1, 2), (24, 1, 2, 1)];

pub struct Cast {
    pub job: Arc<Job>,
    sites: Vec<Site>,
    /// The first word of each client's self mask, and of the mask that it adds for each neighbour.
    pub self_masks: Vec<u64>,
    pub pair_masks: BTreeMap<(usize, usize), u64>,
    /// The shares of the seeds of self masks, by holder and owner.
    pub self_shares: BTreeMap<(usize, usize), Seed>,
}

/// Each set of clients has a sum of its own.
pub fn input(party: usize) -> i64 {
    1 << party
}

fn update(party: usize) -> Update {
    vec![input(party)].into()
}

impl Cast {
    pub fn pick(threats: &[Threat], rng: &mut StdRng) -> &'static Self {
        static CASTS: [[OnceLock<Cast>; 3]; SIZES.len()] = [const { [const { OnceLock::new() }; 3] }; _];
        let sizes: Vec<usize> = (0..SIZES.len()).flat_map(|at| vec![at; SIZES[at].3 as usize]).collect();
        let (size, threat) = (*sizes.choose(rng).unwrap(), *threats.choose(rng).unwrap());
        let (parties, colluders, dropouts, _) = SIZES[size];
        let (faulty, dropouts) = (Some(colluders), Some(dropouts));
        let options = Options { faulty, dropouts, threat: Some(threat), ..Options::default() };
        CASTS[size][threat as usize].get_or_init(|| Self::rehearse(parties, &options))
    }

    fn rehearse(parties: usize, options: &Options) -> Self {
        let mut desk = Desk::with((0..parties).map(update).collect(), options, "test", 1);
        let mut heard = vec![Vec::new(); parties];
        desk.finish(&mut |party, answer| heard[party].extend(answer.clone())).unwrap();
        let keys: Vec<_> = heard.iter().map(|messages| snoop::keys(messages)).collect();
        let (self_masks, pair_masks, self_shares) = Default::default();
        let mut cast = Self { job: desk.job.clone(), sites: desk.sites, self_masks, pair_masks, self_shares };
        for (party, messages) in heard.iter().enumerate() {
            let (job, [self_seed, key_seed]) = (&desk.job, snoop::seeds(client_rng(1, party)));
            cast.self_masks.push(snoop::self_mask(job, party, &self_seed, 1)[0]);
            for (other, share) in snoop::released(job, party, messages.last().unwrap()).unwrap().1 {
                cast.self_shares.insert((party, other), share);
                cast.pair_masks
                    .insert((other, party), snoop::pair_mask(job, &keys, party, &key_seed, other, 1)[0]);
            }
        }
        cast
    }

    pub fn parties(&self) -> usize {
        self.sites.len()
    }

    /// A client's site, with an empty ledger.
    pub fn site(&self, party: usize) -> Site {
        Site { ledger: Arc::new(MemoryLedger::default()), ..self.sites[party].clone() }
    }

    pub fn client(&self, party: usize, site: Site) -> Client {
        Client::new(self.job.clone(), site, update(party), 1, client_rng(1, party)).unwrap()
    }

    /// A second process with the same saved state.
    pub fn copy(&self, party: usize, client: &Client, site: Site) -> Client {
        let update = client.needs_update().then(|| update(party));
        Client::restore(self.job.clone(), site, update, &client.save()).unwrap()
    }
}
