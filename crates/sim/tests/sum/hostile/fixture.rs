//! The few sums that all schedules replay. Their clients always draw the same secrets, so one undisturbed
//! run tells what each share is a share of.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hushsum::sum::{Client, Job, Site};
use hushsum::{MemoryLedger, Options, Threat, Update};
use rand::prelude::*;

use crate::attacker::{self, Seed};
use crate::driver::{Driver, client_rng};

/// Clients, colluders, dropouts, and how often to pick them. The last two make rings.
const SIZES: [(usize, usize, usize, u32); 7] =
    [(3, 0, 1, 10), (4, 1, 1, 30), (5, 0, 2, 15), (6, 1, 2, 15), (7, 2, 2, 27), (20, 1, 1, 2), (24, 1, 2, 1)];

pub struct Fixture {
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

impl Fixture {
    pub fn pick(threats: &[Threat], rng: &mut StdRng) -> &'static Self {
        static FIXTURES: [[OnceLock<Fixture>; 3]; SIZES.len()] =
            [const { [const { OnceLock::new() }; 3] }; _];
        let sizes: Vec<usize> = (0..SIZES.len()).flat_map(|at| vec![at; SIZES[at].3 as usize]).collect();
        let (size, threat) = (*sizes.choose(rng).unwrap(), *threats.choose(rng).unwrap());
        let (parties, colluders, dropouts, _) = SIZES[size];
        let (faulty, dropouts) = (Some(colluders), Some(dropouts));
        let options = Options { faulty, dropouts, threat: Some(threat), ..Options::default() };
        FIXTURES[size][threat as usize].get_or_init(|| Self::record(parties, &options))
    }

    fn record(parties: usize, options: &Options) -> Self {
        let mut driver = Driver::with((0..parties).map(update).collect(), options, "test", 1);
        let mut sent = vec![Vec::new(); parties];
        driver.finish(&mut |party, answer| sent[party].extend(answer.clone())).unwrap();
        let keys: Vec<_> = sent.iter().map(|messages| attacker::keys(messages)).collect();
        let (self_masks, pair_masks, self_shares) = Default::default();
        let mut fixture =
            Self { job: driver.job.clone(), sites: driver.sites, self_masks, pair_masks, self_shares };
        for (party, messages) in sent.iter().enumerate() {
            let (job, [self_seed, key_seed]) = (&driver.job, attacker::seeds(client_rng(1, party)));
            fixture.self_masks.push(attacker::self_mask(job, party, &self_seed, 1)[0]);
            for (other, share) in attacker::released(job, party, messages.last().unwrap()).unwrap().1 {
                fixture.self_shares.insert((party, other), share);
                fixture
                    .pair_masks
                    .insert((other, party), attacker::pair_mask(job, &keys, party, &key_seed, other, 1)[0]);
            }
        }
        fixture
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
