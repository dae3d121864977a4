//! Aggregations among some of the members.

use hushsum::{InputError, Layout, Options, Plan, Roster, Setting, sum};

use super::Federation;

impl Federation {
    /// The roster and plan for these members, given in rising order.
    ///
    /// Whoever picked them may have picked every faulty one, and tried cohorts until the seating suited
    /// them. So the count of faulty members stays, and nobody is seated: a sum runs on the complete graph,
    /// and the other rules in one committee. All members together keep the federation's own plan.
    pub fn cohort(&self, members: &[usize], layout: &Layout) -> Result<(Roster, Plan), InputError> {
        let (keys, size) = (self.roster.keys(), members.len());
        if !members.is_sorted_by(|a, b| a < b) || members.last() >= Some(&keys.len()) {
            return Err(refusal(size, format!("list members from 0 to {}, in rising order", keys.len() - 1)));
        }
        let plan = match size == keys.len() {
            true => self.plan(layout)?,
            false if self.rule.has_server() => Plan::Sum(self.sum_among(size, layout)?),
            false => self.committee_of(size, layout)?,
        };
        Ok((Roster::new(members.iter().map(|&member| keys[member]).collect())?, plan))
    }

    fn sum_among(&self, size: usize, layout: &Layout) -> Result<sum::Plan, InputError> {
        at_least(size, self.faulty + 2, ("faulty", self.faulty))?;
        let plan = |dropouts| {
            let options = Options { faulty: Some(self.faulty), dropouts, ..self.options() };
            sum::Plan::complete(self.rule, size, layout, &options)
        };
        let usual = plan(None)?;
        // A file that limits dropouts promises a size to each sum, so those left out count as dropouts.
        let Some(dropouts) = self.options.dropouts else { return Ok(usual) };
        at_least(size, self.fewest, ("dropouts", dropouts))?;
        plan(Some(usual.dropouts().min(size - self.fewest)))
    }

    fn committee_of(&self, size: usize, layout: &Layout) -> Result<Plan, InputError> {
        at_least(size, 3 * self.faulty + 1, ("faulty", self.faulty))?;
        let options =
            Options { faulty: Some(self.faulty), committees: Some(1), fanout: None, ..self.options() };
        Plan::new(self.rule, size, layout, &options)
    }
}

fn at_least(size: usize, least: usize, (option, value): (&str, usize)) -> Result<(), InputError> {
    let why = || format!("it needs at least {least}, since the federation has {option} = {value}");
    (size >= least).then_some(()).ok_or_else(|| refusal(size, why()))
}

fn refusal(size: usize, expected: String) -> InputError {
    InputError::setting(Setting::Cohort, format!("of {size}"), expected)
}
