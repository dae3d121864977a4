//! What all parties to an aggregation share.

use std::sync::Arc;
use std::time::Duration;

use hushsum_math::proof::Shape;
use hushsum_math::{Code, Domain};
use serde::Serialize;

use super::{Committee, Pass, Plan, Tally, Task, Tree};
use crate::crypto::{Digest, Signature, hash};
use crate::noise::Noise;
use crate::{InputError, Session, Setting};

/// A session and its plan, with the parties seated. It is public, and can serve any number of parties.
#[derive(Debug)]
pub struct Job {
    session: Session,
    plan: Plan,
    digest: Digest,
    tree: Tree,
    domain: Arc<Domain>,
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
        if super::Schedule::new(plan.keys, &session.layout) != plan.schedule().cut(usize::MAX) {
            return Err(InputError::setting(
                Setting::Dim,
                plan.schedule().values(),
                "the plan was made for another layout",
            ));
        }
        // Deadlines are large multiples of these, and must not overflow.
        let longest = session.timeouts.round.max(session.timeouts.join);
        if longest > Duration::from_secs(366 * 24 * 3600) {
            return Err(InputError::setting(
                Setting::Timeout,
                longest.as_secs(),
                "it must be at most a year",
            ));
        }
        let seed = if plan.tree.levels.len() > 1 { session.seed(plan.seed)? } else { Digest::default() };
        let (tree, domain) = (Tree::new(&plan.tree, &seed), Domain::new(plan.tree.domain_size()));
        let digest = session.digest(&plan.terms())?;
        let coins = Noise::coins(&session.id, &session.layout, session.base.as_ref());
        Ok(Arc::new(Self { session, plan, digest, tree, domain, coins }))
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

    /// Who sits where.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// What keys and results depend on.
    pub fn task(&self) -> Task<'_> {
        Task {
            plan: &self.plan,
            layout: &self.session.layout,
            base: self.session.base.as_ref(),
            coins: &self.coins,
        }
    }

    /// One committee.
    pub fn committee(&self, committee: usize) -> &Committee {
        &self.tree.committees()[committee]
    }

    /// A committee's sharing.
    pub fn code(&self, committee: usize) -> Code {
        Code::new(
            &self.domain,
            self.committee(committee).members.len(),
            self.plan.tree.tolerated,
            self.plan.tree.slots,
        )
    }

    /// The arithmetic of a pass.
    pub fn tally(&self, pass: Pass) -> Tally {
        self.plan.tally(pass.segment, pass.step)
    }

    /// The context of a committee's dealings in a pass, if it deals then. `history` is the hash of all
    /// verdicts so far.
    pub fn context(&self, committee: usize, pass: Pass, history: &Digest) -> Option<Context<'_>> {
        let Committee { level, members, .. } = self.committee(committee);
        let shape = self.plan.dealing(
            *level,
            members.len(),
            &self.tally(pass),
            self.plan.schedule().steps(pass.segment),
        );
        let shape = shape.filter(|_| *level == 0 || pass.step == 0)?;
        let digest = hash("dealing context", &(self.digest, committee, pass, history));
        Some(Context { job: self, members, code: self.code(committee), shape, digest })
    }

    /// How long a member waits for the last dealings of a pass. Members start it at different times, as
    /// the verdict on the one before travels up and down the tree.
    pub(super) fn first_wait(&self, pass: Pass) -> Duration {
        let usual = self.session.timeouts.round * (2 * self.plan.tree.levels.len() as u32 + 2);
        if pass.index == 0 { usual.max(self.join_wait()) } else { usual }
    }

    /// How long after its own start a party may first hear from another.
    pub fn join_wait(&self) -> Duration {
        self.session.timeouts.join + 2 * self.session.timeouts.round
    }
}

/// Everything that a dealing, and every signature about it, is bound to.
pub struct Context<'a> {
    job: &'a Job,
    members: &'a [usize],
    /// The committee's sharing.
    pub code: Code,
    /// The rows of a dealing.
    pub shape: Shape,
    /// The hash of the version, roster, plan, aggregation id, committee, segment, step and search state.
    pub digest: Digest,
}

impl Context<'_> {
    /// Signs a statement in this context.
    pub fn sign(&self, identity: &crate::Identity, label: &str, statement: &impl Serialize) -> Signature {
        identity.sign(label, &(self.digest, statement))
    }

    /// Whether there is such a seat, and its holder signed the statement in this context.
    pub fn signed(
        &self,
        seat: usize,
        label: &str,
        statement: &impl Serialize,
        signature: &Signature,
    ) -> bool {
        let key = self.members.get(seat).map(|&party| self.job.session.roster.keys()[party]);
        key.is_some_and(|key| key.signed(label, &(self.digest, statement), signature))
    }
}
