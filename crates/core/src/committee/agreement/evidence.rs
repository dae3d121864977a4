//! The signed statements of a dispute: accusations, answers to them, and evidence against a dealer.
//!
//! An accused dealer must not publish the disputed column, since a mere delay could then expose an honest member's
//! share. Instead it cuts the accuser's dealing into one piece for each member, encrypted to a key of the accuser's.
//! The accuser gives that key away only to show that the pieces make a bad dealing. So an honest dealer's columns stay
//! secret, whatever the timing.

use hushsum_math::{Code, F, Wiped};
use serde::{Deserialize, Serialize};

use crate::Identity;
use crate::committee::id::SeatId;
use crate::committee::message::body;
use crate::committee::sharing::{Checked, Context, Signed, check};
use crate::crypto::{ExchangeKey, ExchangePublic, Secret, Signature, TAG};

/// One member's claim that a dealer's dealing was missing, wrong or badly signed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accusation {
    /// The accuser's seat.
    pub accuser: SeatId,
    /// The dealer's seat.
    pub dealer: SeatId,
    /// The key to answer to, which serves nothing else.
    pub key: ExchangePublic,
    /// The accuser's signature.
    pub signature: Signature,
}

impl Accusation {
    /// Signs an accusation.
    pub fn new(
        context: &Context,
        accuser: SeatId,
        dealer: SeatId,
        key: ExchangePublic,
        identity: &Identity,
    ) -> Self {
        Self {
            accuser,
            dealer,
            key,
            signature: context.sign(identity, "accusation", &(accuser, dealer, key)),
        }
    }

    /// Whether its accuser signed it, and an answer to its key would be secret.
    pub fn is_valid(&self, context: &Context) -> bool {
        context.signed(self.accuser, "accusation", &self.statement(), &self.signature)
            && self.dealer.0 < context.code.members
            && !self.key.has_low_order()
    }

    pub(super) fn statement(&self) -> (SeatId, SeatId, ExchangePublic) {
        (self.accuser, self.dealer, self.key)
    }

    fn piece_len(&self, context: &Context) -> usize {
        size_of::<F>()
            * Code::spread_rows(context.code.dimension(), context.dealing_len(self.dealer, self.accuser))
    }

    fn answer_key(
        &self,
        context: &Context,
        own: &ExchangeKey,
        other: &ExchangePublic,
        dealer_key: &ExchangePublic,
    ) -> Option<Secret> {
        own.agree(other, "answer", &(context.digest, self.statement(), dealer_key))
    }

    /// The dealer's answers through each of the `askers`. `pieces` are of its message to the accuser, and
    /// `secret` is the one that it dealt from.
    pub fn answer(
        &self,
        context: &Context,
        pieces: &Pieces,
        askers: &[SeatId],
        secret: &Secret,
        identity: &Identity,
    ) -> Vec<Answer> {
        let own = ExchangeKey::from_secret(&secret.derive("answer key", &(context.digest, self.statement())));
        let dealer_key = own.public();
        let Some(key) = self.answer_key(context, &own, &self.key, &dealer_key) else { return Vec::new() };
        let (pieces, len) = (bytemuck::cast_slice(&pieces.0), self.piece_len(context));
        let answer = |&asker: &SeatId| {
            let mut piece = body(&pieces[asker.0 * len..][..len]);
            key.seal(asker.0 as u64, &mut piece);
            let mut answer = Answer {
                accusation: *self,
                asker,
                dealer_key,
                piece: piece.release(),
                signature: self.signature,
            };
            answer.signature = context.sign(identity, "answer", &answer.statement());
            answer
        };
        askers.iter().map(answer).collect()
    }
}

/// A dealer's message to one member, cut into a piece for each seat.
pub struct Pieces(Wiped<F>);

impl Pieces {
    /// Cuts the message into all pieces at once, which takes no longer than making one.
    pub fn new(context: &Context, dealing: &[u8]) -> Self {
        Self(context.code.spread(dealing, 0..context.code.members))
    }
}

/// One asker's piece of a disputed dealing, which only the accuser can read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    /// What it answers.
    pub accusation: Accusation,
    /// The seat of the member that it goes through.
    pub asker: SeatId,
    /// The dealer's half of the key agreement.
    pub dealer_key: ExchangePublic,
    /// The encrypted piece.
    #[serde(with = "serde_bytes")]
    pub piece: Vec<u8>,
    /// The dealer's signature.
    pub signature: Signature,
}

impl Answer {
    fn statement(&self) -> impl Serialize + use<> {
        (self.accusation.statement(), self.asker, self.dealer_key, *blake3::hash(&self.piece).as_bytes())
    }

    /// Whether the accused dealer signed this as its answer to `accusation` through `asker`.
    pub fn answers(&self, context: &Context, accusation: &Accusation, asker: SeatId) -> bool {
        let seats = [asker, accusation.accuser, accusation.dealer];
        (self.accusation.statement(), self.asker) == (accusation.statement(), asker)
            && seats.iter().all(|seat| seat.0 < context.code.members)
            && self.piece.len() == accusation.piece_len(context) + TAG
            && context.signed(accusation.dealer, "answer", &self.statement(), &self.signature)
    }
}

/// The dealing that `dimension` answers to one accusation make, if it checks and is validly signed.
/// `key` is the accusation's, and the caller has checked the answers.
pub(super) fn rebuild(context: &Context, key: &ExchangeKey, answers: &[Answer]) -> Option<Checked> {
    let accusation = answers[0].accusation;
    let mut shared: Option<(ExchangePublic, Secret)> = None;
    let mut decrypt = |answer: &Answer| {
        if shared.as_ref().is_none_or(|(last, _)| *last != answer.dealer_key) {
            shared = Some((
                answer.dealer_key,
                accusation.answer_key(context, key, &answer.dealer_key, &answer.dealer_key)?,
            ));
        }
        let mut piece = Wiped::from(answer.piece.clone());
        shared.as_ref()?.1.open(answer.asker.0 as u64, &mut piece).map(|()| piece)
    };
    let pieces: Vec<Wiped<u8>> = answers.iter().map(&mut decrypt).collect::<Option<_>>()?;
    let columns: Vec<(usize, &[F])> = answers
        .iter()
        .zip(&pieces)
        .map(|(answer, piece)| Some((answer.asker.0, F::slice(piece)?)))
        .collect::<Option<_>>()?;
    let message = Code::gather(
        &context.code.rebuild(&columns),
        context.dealing_len(accusation.dealer, accusation.accuser),
    );
    check(context, accusation.accuser, accusation.dealer, message)
        .filter(|dealing| dealing.signed.is_valid(context))
}

/// Proof that a dealer cheated. None exists against an honest one.
#[derive(Debug, Serialize, Deserialize)]
pub enum Evidence {
    /// It signed two different proofs.
    TwoProofs([Signed; 2]),
    /// Its answers to an accusation do not make a valid dealing.
    BadAnswers {
        /// The secret of the accusation's key.
        key: Secret,
        /// Its answers through `dimension` different askers.
        answers: Vec<Answer>,
    },
}

impl Evidence {
    /// The dealer that it claims to convict.
    pub fn dealer(&self) -> Option<SeatId> {
        match self {
            Self::TwoProofs([first, _]) => Some(first.dealer),
            Self::BadAnswers { answers, .. } => answers.first().map(|answer| answer.accusation.dealer),
        }
    }

    /// Whether it does convict that dealer.
    pub fn holds(&self, context: &Context) -> bool {
        match self {
            Self::TwoProofs([a, b]) => {
                a.dealer == b.dealer && a.digest != b.digest && a.is_valid(context) && b.is_valid(context)
            }
            Self::BadAnswers { key, answers } => {
                let key = ExchangeKey::from_secret(key);
                answers.len() == context.code.dimension()
                    && answers.is_sorted_by(|a, b| a.asker < b.asker)
                    && answers[0].accusation.key == key.public()
                    && answers
                        .iter()
                        .all(|answer| answer.answers(context, &answers[0].accusation, answer.asker))
                    && rebuild(context, &key, answers).is_none()
            }
        }
    }
}
