//! The job of one aggregation in a federation.

use hushsum::counters::Counters;
use hushsum::{DType, Job, Layout, Plan, Session, Update};

use super::Federation;
use crate::Error;

/// The bytes of shares that all parties together may deal in one pass where rounds are slow. The server of such
/// a transport holds them all at once.
const SLOW_PASS_BYTES: usize = 1 << 30;

/// The traffic of one party that takes about as long there as one more exchange.
const SLOW_HOP_BYTES: usize = 4 << 20;

/// The bits that a float64 spends on its exponent, beyond those of a float32.
const LONGER_EXPONENT: u32 = 3;

/// What the parties to one aggregation must have alike, besides the federation file.
#[derive(Debug, Clone)]
pub struct Aggregation {
    /// A name that all sites give this aggregation, and no other.
    pub id: String,
    /// The names, dtypes and shapes of every update.
    pub layout: Layout,
    /// The model that updates are taken relative to.
    pub base: Option<Update>,
    /// Anything else that all parties must have been told alike, such as training instructions.
    pub context: Vec<u8>,
    /// The members that take part, as [`Federation::cohort`] takes them; all by default.
    pub cohort: Option<Vec<usize>>,
}

impl Federation {
    /// The job of an aggregation, from which [`hushsum::Party`] and [`hushsum::Server`] start.
    pub fn job(&self, aggregation: Aggregation) -> Result<Job, Error> {
        let (session, plan) = self.prepare(aggregation)?;
        self.join(session, plan)
    }

    /// The job for a transport such as Flower's, where each round takes seconds and the transport sends the next
    /// model itself. To save rounds, segments are long, steps may be wide, integer tensors are narrowed, and a search that the file
    /// leaves open has `search_bits` steps for a float32.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn job_for_slow_rounds(&self, mut aggregation: Aggregation, search_bits: u32) -> Result<Job, Error> {
        let mut federation = self.clone();
        if self.rule.is_quantile() {
            // A float64 keeps as much of its fraction as a float32 does.
            let is_wide = aggregation.layout.tensors().iter().any(|tensor| tensor.dtype == DType::Float64);
            federation.options.bits.get_or_insert(search_bits + if is_wide { LONGER_EXPONENT } else { 0 });
        }
        let counters =
            aggregation.base.as_ref().and_then(|base| Counters::new(self.rule, &federation.options, base));
        if let Some((counters, base)) = counters.as_ref().zip(aggregation.base.as_mut()) {
            // The session loses the counters' own values here, so the caller's context must cover them.
            *base = counters.encode(base)?;
            aggregation.layout = base.layout();
        }
        let (session, mut plan) = federation.prepare(aggregation)?;
        if let Plan::Committee(plan) = &mut plan {
            *plan = plan.for_slow_rounds(SLOW_HOP_BYTES, SLOW_PASS_BYTES / plan.parties());
        }
        Ok(federation.join(session, plan)?.with_counters(counters).without_delivery())
    }

    fn prepare(&self, aggregation: Aggregation) -> Result<(Session, Plan), Error> {
        let Aggregation { id, layout, base, context, cohort } = aggregation;
        let (mut session, mut plan) = self.session(&id, layout, base)?;
        if let Some(members) = cohort {
            (session.roster, plan) = self.cohort(&members, &session.layout)?;
        }
        Ok((Session { context, ..session }, plan))
    }

    fn join(&self, session: Session, plan: Plan) -> Result<Job, Error> {
        let timeouts = self.timeouts(&plan);
        Ok(Job::new(plan, Session { timeouts, ..session })?)
    }
}
