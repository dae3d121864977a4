//! The public, unchanging part of one aggregation: its session and plan, with the parties seated.

use std::sync::Arc;
use std::time::Duration;

use hushsum_math::{Code, Domain};

use crate::committee::agreement::Timing;
use crate::committee::circuit::Polynomials;
use crate::committee::id::CommitteeId;
use crate::committee::plan::{Committee, Pass, Plan, Seating, Size, Tally};
use crate::committee::rule::Codec;
use crate::committee::sharing::Context;
use crate::crypto::{Digest, hash};
use crate::noise::Noise;
use crate::{InputError, Session, Setting};

/// Deadlines are large multiples of the timeouts, and must not overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(366 * 24 * 3600);

/// A session and its plan, with the parties seated. It holds no secret, and can serve any number of parties.
#[derive(Debug)]
pub struct Job {
    session: Session,
    plan: Plan,
    digest: Digest,
    seating: Seating,
    /// The points of the large field, for each level.
    domains: Vec<Arc<Domain>>,
    polynomials: Polynomials,
    coins: Noise,
}

impl Job {
    /// Seats the parties. The plan must have been made for this session's roster and layout.
    pub fn new(plan: Plan, session: Session) -> Result<Arc<Self>, InputError> {
        let parties = session.roster.keys().len();
        if parties != plan.parties() {
            return Err(InputError::setting(
                Setting::Parties,
                plan.parties(),
                format!("the roster has {parties}"),
            ));
        }
        if !plan.fits(&session.layout) {
            return Err(InputError::setting(
                Setting::Dim,
                plan.schedule().values(),
                "the plan was made for another layout",
            ));
        }
        let longest = session.timeouts.round.max(session.timeouts.join);
        if longest > LONGEST_TIMEOUT {
            return Err(InputError::setting(
                Setting::Timeout,
                longest.as_secs(),
                "it must be at most a year",
            ));
        }
        let seed = if plan.tree().levels.len() > 1 { session.seed(plan.seed())? } else { Digest::default() };
        let digest = session.digest(&plan.terms())?;
        Ok(Arc::new(Self {
            digest,
            seating: Seating::new(plan.tree(), &seed),
            domains: (0..=plan.tree().top()).map(|level| Domain::new(plan.domain_size(level))).collect(),
            polynomials: Polynomials::default(),
            coins: Noise::coins(&session.id, &session.layout, session.base.as_ref()),
            session,
            plan,
        }))
    }

    /// The session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The hash of the session and the plan.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

// What the protocol derives from a job.
#[doc(hidden)]
impl Job {
    /// Who sits where.
    pub fn seating(&self) -> &Seating {
        &self.seating
    }

    /// One committee.
    pub fn committee(&self, committee: CommitteeId) -> &Committee {
        &self.seating.committees[committee]
    }

    /// The rule, with all that its keys and results depend on.
    pub fn codec(&self) -> Codec<'_> {
        let Session { layout, base, .. } = &self.session;
        Codec { rule: self.plan.definition(), layout, base: base.as_ref(), coins: &self.coins }
    }

    /// The coefficients for the root's circuits.
    pub fn polynomials(&self) -> &Polynomials {
        &self.polynomials
    }

    /// A committee's code over the large field.
    pub fn code(&self, committee: CommitteeId) -> Code {
        let Committee { level, members, .. } = self.committee(committee);
        let Size { tolerated, slots, .. } = self.plan.tree().size(*level);
        Code::new(&self.domains[*level], members.len(), tolerated, slots)
    }

    /// The sizes of a pass.
    pub fn tally(&self, pass: Pass) -> Tally {
        self.plan.tally(pass)
    }

    /// The context of a committee's dealings in a pass, if it deals then. `history` is the hash of all
    /// verdicts so far.
    pub fn context(&self, committee: CommitteeId, pass: Pass, history: &Digest) -> Option<Context<'_>> {
        let Committee { level, members, .. } = self.committee(committee);
        let format = self.plan.dealing(*level, members.len(), pass)?;
        let digest = hash("dealing context", &(self.digest, committee, pass, history));
        Some(Context { roster: &self.session.roster, members, code: self.code(committee), format, digest })
    }

    /// The timers of an agreement in a committee of this `size`, after a pass whose root took this many `hops`.
    pub fn timing(&self, Size { members, tolerated, .. }: Size, pass: Pass, hops: usize) -> Timing {
        let (delay, is_first) = (self.session.timeouts.round, self.plan.schedule().is_first(pass));
        // Members start a pass at different times. The last verdict had to travel up and down the tree, and
        // in each hop at the root, cheaters could help some members ahead of the rest.
        let first_wait = delay * (2 * self.plan.tree().levels.len() + 1 + hops.max(1)) as u32;
        let first_wait = if is_first { first_wait.max(self.join_wait()) } else { first_wait };
        Timing { members, tolerated, delay, first_wait, has_handshake: is_first }
    }

    /// How long after its own start a party may first hear from another.
    pub fn join_wait(&self) -> Duration {
        self.session.timeouts.join + 2 * self.session.timeouts.round
    }
}
