//! The five rounds of a dispute, for a member that has seen something wrong.
//!
//! It accuses the dealers whose dealings it lacks. All members pass the accusations on to those dealers, and their
//! answers back. The accuser then either has a good dealing, or evidence that convicts the dealer.
//!
//! The dispute ends with a bit for each dealer. An honest dealer gets a 1 from every honest member. A dealer that
//! gets a 1 from any honest member has given all of them columns under one proof.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::evidence::{Accusation, Answer, Evidence, Pieces, rebuild};
use super::{Accuse, Dealer, Forward};
use crate::Identity;
use crate::committee::id::SeatId;
use crate::committee::sharing::{Checked, Columns, Context, Signed};
use crate::crypto::{ExchangeKey, Secret};

/// What a member knows of one dealer that is not yet excluded.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Case {
    /// The first validly signed digest that this member saw.
    signed: Option<Signed>,
    /// This member's own accusation, and its key's secret.
    accused: Option<(Accusation, Secret)>,
    /// The members' accusations; one more than `t` is as good as any number.
    accusations: Vec<Accusation>,
    /// The members that got its answer to every accusation that they passed on.
    vouchers: usize,
    evidence: Option<Evidence>,
}

impl Case {
    /// Notes a validly signed digest. A second one convicts the dealer.
    fn note(&mut self, signed: Signed) {
        let first = *self.signed.get_or_insert(signed);
        if first.digest != signed.digest {
            self.evidence.get_or_insert(Evidence::TwoProofs([first, signed]));
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Dispute {
    seat: SeatId,
    /// Whether a quorum holds the same proofs. They may have confirmed those already, so none may be replaced.
    keeps_columns: bool,
    cases: BTreeMap<SeatId, Case>,
}

impl Dispute {
    /// Makes the round `ACCUSE`: shows the signed digests that this member holds, and accuses the dealers of all others.
    pub fn accuse(
        context: &Context,
        &Dealer { seat, ref secret, .. }: &Dealer,
        columns: &Columns,
        keeps_columns: bool,
        identity: &Identity,
    ) -> (Self, Accuse) {
        let case = |(&dealer, dealing): (&SeatId, &Option<Checked>)| {
            let signed =
                dealing.as_ref().map(|dealing| dealing.signed).filter(|signed| signed.is_valid(context));
            let accused = signed.is_none().then(|| {
                let key = secret.derive("accusation key", &(context.digest, dealer));
                (
                    Accusation::new(context, seat, dealer, ExchangeKey::from_secret(&key).public(), identity),
                    key,
                )
            });
            (dealer, Case { signed, accused, ..Case::default() })
        };
        let cases: BTreeMap<SeatId, Case> = columns.dealings().par_iter().map(case).collect();
        let digests = cases.values().filter_map(|case| case.signed).collect();
        let accusations = cases.values().filter_map(|case| Some(case.accused.as_ref()?.0)).collect();
        (Self { seat, keeps_columns, cases }, Accuse { digests, accusations })
    }

    /// Takes in the round `ACCUSE`.
    pub fn handle_accusations(&mut self, context: &Context, received: Vec<(SeatId, Accuse)>) {
        let tolerated = context.code.tolerated;
        for (sender, Accuse { digests, accusations }) in received {
            for signed in digests {
                let Some(case) = self.cases.get_mut(&signed.dealer) else { continue };
                if case.evidence.is_some() || case.signed.is_some_and(|known| known.digest == signed.digest) {
                    continue;
                }
                // Only a faulty member shows a bad signature, so the rest of its list is not worth checking.
                if !signed.is_valid(context) {
                    break;
                }
                case.note(signed);
            }
            for accusation in accusations.iter().filter(|_| accusations.len() <= tolerated) {
                let Some(Case { accusations: known, .. }) = self.cases.get_mut(&accusation.dealer) else {
                    continue;
                };
                let is_new =
                    known.len() <= tolerated && known.last().is_none_or(|last| last.accuser != sender);
                if accusation.accuser == sender && is_new && accusation.is_valid(context) {
                    known.push(*accusation);
                }
            }
        }
    }

    /// Makes the round `ASK` for one dealer. With more than `t` accusers one is honest, and there is no need to ask.
    pub fn ask(&self, context: &Context, dealer: SeatId) -> Option<&[Accusation]> {
        Some(&self.cases.get(&dealer)?.accusations[..])
            .filter(|accusations| accusations.len() <= context.code.tolerated)
    }

    /// Takes in the round `ANSWER`, and makes the round `FORWARD` for each member.
    pub fn forward(&self, context: &Context, received: Vec<(SeatId, Vec<Answer>)>) -> Vec<Forward> {
        let mut received: BTreeMap<SeatId, Vec<Answer>> = received.into_iter().collect();
        let given: Vec<Vec<Answer>> =
            context.seats().map(|dealer| received.remove(&dealer).unwrap_or_default()).collect();
        let answered = |(dealer, answers): (usize, Vec<Answer>)| {
            let asked = self.ask(context, SeatId(dealer))?;
            let mut pairs = answers.iter().zip(asked);
            (answers.len() == asked.len()
                && pairs.all(|(answer, asked)| answer.answers(context, asked, self.seat)))
            .then_some(answers)
        };
        let answered: Vec<Option<Vec<Answer>>> = given.into_par_iter().enumerate().map(answered).collect();
        let vouched: Vec<bool> = answered.iter().map(Option::is_some).collect();
        let mut forwards: Vec<Forward> =
            vouched.iter().map(|_| Forward { answers: Vec::new(), vouched: vouched.clone() }).collect();
        answered
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|answer| forwards[answer.accusation.accuser].answers.push(answer));
        forwards
    }

    /// Takes in the round `FORWARD`, and rebuilds the dealings that this member has accused.
    pub fn handle_answers(&mut self, context: &Context, received: Vec<(SeatId, Forward)>) -> Vec<Checked> {
        let mut pieces: BTreeMap<SeatId, Vec<Answer>> = BTreeMap::new();
        for (asker, Forward { answers, vouched }) in received {
            self.cases.iter_mut().for_each(|(&dealer, case)| {
                case.vouchers += usize::from(vouched.get(dealer.0) == Some(&true))
            });
            for answer in
                answers.into_iter().take(if self.keeps_columns { 0 } else { context.code.tolerated })
            {
                let dealer = answer.accusation.dealer;
                let Some((accusation, _)) = self.cases.get(&dealer).and_then(|case| case.accused.as_ref())
                else {
                    continue;
                };
                let pieces = pieces.entry(dealer).or_default();
                let is_needed = pieces.len() < context.code.dimension()
                    && pieces.last().is_none_or(|last| last.asker != asker);
                if is_needed && answer.answers(context, accusation, asker) {
                    pieces.push(answer);
                }
            }
        }
        let mut rebuilt = Vec::new();
        for (dealer, answers) in
            pieces.into_iter().filter(|(_, answers)| answers.len() == context.code.dimension())
        {
            let case = self.cases.get_mut(&dealer).expect("only cases have pieces");
            let (_, key) = case.accused.take().expect("only its own accusations have pieces");
            match rebuild(context, &ExchangeKey::from_secret(&key), &answers) {
                Some(dealing) => {
                    case.note(dealing.signed);
                    rebuilt.push(dealing);
                }
                None => _ = case.evidence.get_or_insert(Evidence::BadAnswers { key, answers }),
            }
        }
        rebuilt
    }

    /// Makes the round `CONVICT`. More than `t` dealers cannot be guilty.
    pub fn evidence(&self, context: &Context) -> Vec<&Evidence> {
        self.cases.values().filter_map(|case| case.evidence.as_ref()).take(context.code.tolerated).collect()
    }

    /// Takes in the round `CONVICT`, and says for each dealer whether it should count.
    pub fn judge(mut self, context: &Context, received: Vec<(SeatId, Vec<Evidence>)>) -> Vec<bool> {
        let quorum = context.code.members - context.code.tolerated;
        self.cases.retain(|_, case| case.vouchers >= quorum && case.evidence.is_none());
        for (_, items) in received {
            for evidence in items {
                let Some(dealer) = evidence.dealer().filter(|dealer| self.cases.contains_key(dealer)) else {
                    continue;
                };
                if !evidence.holds(context) {
                    break;
                }
                self.cases.remove(&dealer);
            }
        }
        context.seats().map(|dealer| self.cases.contains_key(&dealer)).collect()
    }
}

/// Makes the round `ANSWER`: a dealer's answers to each asker, in the order asked. It answers whatever else it has seen,
/// since an asker that goes without an answer will not vouch for it. `deal` makes its dealing again.
pub(super) fn answer(
    context: &Context,
    seat: SeatId,
    asks: Vec<(SeatId, Vec<Accusation>)>,
    deal: impl FnOnce() -> Vec<hushsum_math::Wiped<u8>>,
    secret: &Secret,
    identity: &Identity,
) -> Vec<Vec<Answer>> {
    // Most askers pass on the same accusations, so each is checked and worked on once.
    let mut wanted: BTreeMap<_, (Accusation, Vec<SeatId>, Vec<usize>)> = BTreeMap::new();
    for (asker, accusations) in asks {
        for (order, accusation) in accusations.into_iter().take(context.code.tolerated).enumerate() {
            let (_, askers, orders) = wanted
                .entry((accusation.statement(), accusation.signature.0))
                .or_insert((accusation, Vec::new(), Vec::new()));
            askers.push(asker);
            orders.push(order);
        }
    }
    let is_valid =
        |(accusation, ..): &(Accusation, _, _)| accusation.dealer == seat && accusation.is_valid(context);
    let wanted: Vec<_> = wanted.into_par_iter().map(|(_, asked)| asked).filter(is_valid).collect();
    let dealing = if wanted.is_empty() { Vec::new() } else { deal() };
    // An accuser can give each asker another key. Cutting its dealing again for each would take so long that
    // this dealer would miss the round.
    let mut ordered: Vec<(usize, Answer)> = Vec::new();
    for of_accuser in wanted.chunk_by(|a, b| a.0.accuser == b.0.accuser) {
        let pieces = Pieces::new(context, &dealing[of_accuser[0].0.accuser]);
        ordered.par_extend(of_accuser.par_iter().flat_map_iter(|(accusation, askers, orders)| {
            orders.iter().copied().zip(accusation.answer(context, &pieces, askers, secret, identity))
        }));
    }
    ordered.sort_by_key(|&(order, _)| order);
    let mut answers = vec![Vec::new(); context.code.members];
    ordered.into_iter().for_each(|(_, answer)| answers[answer.asker].push(answer));
    answers
}
