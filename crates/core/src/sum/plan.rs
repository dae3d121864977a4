//! Plans a sum: who masks against whom, the thresholds for shares and signatures, and the encoding.

use std::sync::Arc;

use serde::Serialize;

use super::encoding::Encoding;
use super::vector::VectorLayout;
use crate::chance::Hypergeometric;
use crate::session::check_base;
use crate::{InputError, Layout, Options, Rule, Seed, Setting, Threat, Update};

/// Dropouts within the plan stop a sum on the ring with probability at most `2^-COMPLETION_BITS`.
pub(super) const COMPLETION_BITS: u32 = 20;

/// Who masks against whom.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GraphKind {
    /// Everyone against everyone.
    Complete,
    /// Each client against those near it in a seeded order.
    Ring,
}

/// What the ring adds to a [`Plan`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Ring {
    /// Where the order comes from.
    pub seed: Seed,
    /// The number of neighbours on each side. So many consecutive positions are called a *run*.
    pub run: usize,
    /// A list must hold more clients than this in every run.
    pub most_colluders_in_a_run: usize,
}

/// Every parameter of a sum. The fields are private, so that every plan has passed the planner.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub(super) rule: Rule,
    pub(super) parties: usize,
    pub(super) threat: Threat,
    pub(super) colluders: usize,
    pub(super) dropouts: usize,
    pub(super) minimum_cohort: usize,
    graph: GraphKind,
    pub(super) neighbours: usize,
    pub(super) threshold: usize,
    pub(super) witnesses: usize,
    pub(super) quorum: usize,
    pub(super) ring: Option<Ring>,
    pub(super) encoding: Encoding,
    double_values: usize,
    #[serde(skip)]
    pub(super) vector: Arc<VectorLayout>,
}

impl Plan {
    /// The plan on the cheaper graph, or an error that says what would fit.
    pub fn new(rule: Rule, parties: usize, layout: &Layout, options: &Options) -> Result<Self, InputError> {
        let complete = Self::complete(rule, parties, layout, options)?;
        let traffic = |plan: &Self| plan.cost().bytes.party_max;
        Ok(complete
            .on_ring(options.seed)
            .filter(|ring| traffic(ring) < traffic(&complete))
            .unwrap_or(complete))
    }

    /// The plan on the complete graph, whatever it costs. It is the only safe one if the server picks
    /// these parties from a larger roster.
    pub fn complete(
        rule: Rule,
        parties: usize,
        layout: &Layout,
        options: &Options,
    ) -> Result<Self, InputError> {
        crate::plan::check(rule, parties, layout, options)?;
        if !rule.has_server() {
            return Err(InputError::setting(
                Setting::Rule,
                rule,
                "a masked sum gives only the sum or the mean",
            ));
        }
        if parties < 2 {
            return Err(InputError::setting(Setting::Parties, parties, "a sum needs at least 2 parties"));
        }
        let (threat, colluders) =
            (options.threat.unwrap_or_default(), options.faulty.unwrap_or((parties - 1) / 3));
        if colluders > parties - 2 {
            let expected =
                format!("two clients must be honest, so at most {} of {parties} may collude", parties - 2);
            return Err(InputError::setting(Setting::Faulty, colluders, expected));
        }
        let (witnesses, quorum) = complete_quorum(threat, parties, colluders);
        let most_dropouts = parties - quorum.max(colluders + 2);
        let dropouts = options.dropouts.unwrap_or(most_dropouts);
        if dropouts > most_dropouts {
            let expected =
                format!("at most {most_dropouts} of {parties} clients may drop out if {colluders} collude");
            return Err(InputError::setting(Setting::Dropouts, dropouts, expected));
        }
        let (encoding, minimum_cohort) = (Encoding::new(parties, options)?, parties - dropouts);
        let vector = VectorLayout::new(layout, &encoding, None);
        Ok(Self {
            rule,
            parties,
            threat,
            colluders,
            dropouts,
            minimum_cohort,
            graph: GraphKind::Complete,
            neighbours: parties - 1,
            threshold: minimum_cohort,
            witnesses,
            quorum,
            ring: None,
            double_values: vector.double_values(),
            vector: vector.into(),
            encoding,
        })
    }

    /// The same plan for differences from this base model, or from none. An ordinary base halves the upload.
    /// A [`Job`](super::Job) does this for its session's base.
    pub fn with_base(self, base: Option<&Update>) -> Result<Self, InputError> {
        check_base(&self.vector.layout, base)?;
        let vector = VectorLayout::new(&self.vector.layout, &self.encoding, base);
        Ok(Self { double_values: vector.double_values(), vector: vector.into(), ..self })
    }

    /// The rule.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The number of clients.
    pub fn parties(&self) -> usize {
        self.parties
    }

    /// What the server may do.
    pub fn threat(&self) -> Threat {
        self.threat
    }

    /// How many clients may collude with the server.
    pub fn colluders(&self) -> usize {
        self.colluders
    }

    /// How many clients may vanish.
    pub fn dropouts(&self) -> usize {
        self.dropouts
    }

    /// The fewest clients whose sum the server can learn.
    pub fn minimum_cohort(&self) -> usize {
        self.minimum_cohort
    }

    /// Who masks against whom.
    pub fn graph(&self) -> GraphKind {
        self.graph
    }

    /// How many clients each one masks against.
    pub fn neighbours(&self) -> usize {
        self.neighbours
    }

    /// How many shares rebuild a seed.
    pub fn threshold(&self) -> usize {
        self.threshold
    }

    /// How many clients sign the lists.
    pub fn witnesses(&self) -> usize {
        self.witnesses
    }

    /// How many witnesses must sign the lists.
    pub fn quorum(&self) -> usize {
        self.quorum
    }

    /// The ring, if that is the graph.
    pub fn ring(&self) -> Option<Ring> {
        self.ring
    }

    /// How many values take two words, because there is no base model or because they are tiny in it.
    pub fn double_values(&self) -> usize {
        self.double_values
    }

    /// Whether the server may deviate from the protocol, which takes MACs, commitments and witnesses.
    pub(super) fn server_may_lie(&self) -> bool {
        self.threat != Threat::Curious
    }

    /// Whether keys carry signatures.
    pub(super) fn signs_keys(&self) -> bool {
        self.threat == Threat::Malicious
    }

    /// The smallest ring with the guarantees of this plan, if it is not the complete graph.
    fn on_ring(&self, seed: Seed) -> Option<Self> {
        let parties = self.parties;
        // A union bound: a third of the risk goes to all runs, a third to all neighbourhoods, and a third to
        // the witnesses.
        let most = |marked, bits: u32, among, drawn, groups: usize| {
            let risk = 0.5f64.powi(bits as i32) / 3.0 / groups as f64;
            Hypergeometric { parties: among, marked, drawn }.most(risk)
        };
        let colluding =
            |among, drawn, groups| most(self.colluders, seed.security_bits(), among, drawn, groups);
        let staying =
            |among, drawn, groups| drawn - most(self.dropouts, COMPLETION_BITS, among, drawn, groups);

        let (ring, threshold) = least((parties - 2) / 2, |run| {
            let ring = Ring { seed, run, most_colluders_in_a_run: colluding(parties, run, parties) };
            let threshold = staying(parties - 1, 2 * run, parties);
            let connected = staying(parties, run, parties) > ring.most_colluders_in_a_run;
            (connected && threshold > colluding(parties - 1, 2 * run, parties)).then_some((ring, threshold))
        })?;
        let (witnesses, quorum) = match self.server_may_lie() {
            false => (0, 0),
            true => least(parties, |witnesses| {
                let quorum = (witnesses + colluding(parties, witnesses, 1)) / 2 + 1;
                (staying(parties, witnesses, 1) >= quorum).then_some((witnesses, quorum))
            })?,
        };
        let (graph, neighbours, ring) = (GraphKind::Ring, 2 * ring.run, Some(ring));
        Some(Self { graph, neighbours, threshold, witnesses, quorum, ring, ..self.clone() })
    }

    /// This plan on the complete graph.
    pub fn on_complete_graph(&self) -> Self {
        let (witnesses, quorum) = complete_quorum(self.threat, self.parties, self.colluders);
        Self {
            graph: GraphKind::Complete,
            neighbours: self.parties - 1,
            threshold: self.minimum_cohort,
            witnesses,
            quorum,
            ring: None,
            ..self.clone()
        }
    }
}

/// The witnesses and the quorum on the complete graph. If the server may lie, every client is a witness, and
/// any two quorums have an honest one in common.
fn complete_quorum(threat: Threat, parties: usize, colluders: usize) -> (usize, usize) {
    if threat == Threat::Curious { (0, 0) } else { (parties, (parties + colluders) / 2 + 1) }
}

/// Bisects `1..=limit` for a least size that fits. Rounding makes the boundary ragged, so a slightly
/// smaller one may exist; what is returned always fits.
fn least<T>(limit: usize, fit: impl Fn(usize) -> Option<T>) -> Option<T> {
    let (mut low, mut high) = (0, limit);
    let mut best = (limit > 0).then(|| fit(limit))??;
    while high - low > 1 {
        let middle = low.midpoint(high);
        match fit(middle) {
            Some(found) => (best, high) = (found, middle),
            None => low = middle,
        }
    }
    Some(best)
}
