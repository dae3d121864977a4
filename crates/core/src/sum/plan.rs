//! Chooses the graph, its thresholds and the encoding.

use std::sync::Arc;

use serde::Serialize;

use super::encoding::Encoding;
use super::vector::Vector;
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
    /// The neighbours on each side, and the length of a run of positions.
    pub run: usize,
    /// A list must hold more clients than this in every run.
    pub most_colluders_in_a_run: usize,
}

/// Every parameter of a sum.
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
    pub(super) vector: Arc<Vector>,
}

macro_rules! getters {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        impl Plan {$(
            $(#[$doc])*
            pub fn $field(&self) -> $type {
                self.$field
            }
        )*}
    };
}

// The fields are private, so that every plan has been through the planner.
getters! {
    /// The rule.
    rule: Rule,
    /// The number of clients.
    parties: usize,
    /// What the server may do.
    threat: Threat,
    /// How many clients may collude with the server.
    colluders: usize,
    /// How many clients may vanish.
    dropouts: usize,
    /// The fewest clients whose sum the server can learn.
    minimum_cohort: usize,
    /// Who masks against whom.
    graph: GraphKind,
    /// How many clients each one masks against.
    neighbours: usize,
    /// How many shares rebuild a seed.
    threshold: usize,
    /// How many clients sign the lists.
    witnesses: usize,
    /// How many witnesses must sign the lists.
    quorum: usize,
    /// The ring, if that is the graph.
    ring: Option<Ring>,
    /// How many values take two words, since no base model says how large they are, or it says that they are tiny.
    double_values: usize,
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
        let overlapping = quorum_of_all(threat, parties, colluders);
        let most_dropouts = parties - overlapping.max(colluders + 2);
        let dropouts = options.dropouts.unwrap_or(most_dropouts);
        if dropouts > most_dropouts {
            let expected =
                format!("at most {most_dropouts} of {parties} clients may drop out if {colluders} collude");
            return Err(InputError::setting(Setting::Dropouts, dropouts, expected));
        }
        let (encoding, cohort) = (Encoding::new(parties, options)?, parties - dropouts);
        let vector = Vector::new(layout, &encoding, None);
        let unseated = Self {
            rule,
            parties,
            threat,
            colluders,
            dropouts,
            minimum_cohort: cohort,
            graph: GraphKind::Complete,
            neighbours: 0,
            threshold: 0,
            witnesses: 0,
            quorum: 0,
            ring: None,
            double_values: vector.double_values(),
            vector: vector.into(),
            encoding,
        };
        Ok(unseated.on_complete_graph())
    }

    /// The same plan for differences from this base model, or from none. An ordinary base halves the upload.
    /// A [`Job`](super::Job) does this for its session's base.
    pub fn with_base(self, base: Option<&Update>) -> Result<Self, InputError> {
        check_base(&self.vector.layout, base)?;
        let vector = Vector::new(&self.vector.layout, &self.encoding, base);
        Ok(Self { double_values: vector.double_values(), vector: vector.into(), ..self })
    }

    /// Whether there are MACs, commitments and witnesses.
    pub(super) fn guarded(&self) -> bool {
        self.threat != Threat::Curious
    }

    /// Whether keys carry signatures.
    pub(super) fn signs_keys(&self) -> bool {
        self.threat == Threat::Malicious
    }

    /// The smallest ring with the guarantees of this plan, if it is not the complete graph.
    fn on_ring(&self, seed: Seed) -> Option<Self> {
        let parties = self.parties;
        // Runs, neighbourhoods and the witnesses each get a third of the risk, to split among them.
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
        let (witnesses, quorum) = match self.guarded() {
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
        let (parties, guarded) = (self.parties, usize::from(self.guarded()));
        Self {
            graph: GraphKind::Complete,
            neighbours: parties - 1,
            threshold: self.minimum_cohort,
            witnesses: guarded * parties,
            quorum: quorum_of_all(self.threat, parties, self.colluders),
            ring: None,
            ..self.clone()
        }
    }
}

/// Against a lying server, any two cohorts must have an honest client in common.
fn quorum_of_all(threat: Threat, parties: usize, colluders: usize) -> usize {
    if threat == Threat::Curious { 0 } else { (parties + colluders) / 2 + 1 }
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
