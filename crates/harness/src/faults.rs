//! What party 0 does wrong on a case.

use std::collections::BTreeMap;

use hushsum::committee::internals::round::{ANSWER, DEAL};
use hushsum::committee::internals::{Answer, Kind, Pieces};
use hushsum::crypto::Secret;
use hushsum::wire;
use hushsum_sim::committee::{Batch, Cheat, Cheater, Outbound, Script, forge};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Only its first messages arrive.
    Vanishes {
        after: usize,
    },
    /// One member gets a damaged dealing, and a good one when it complains.
    Garbles,
    /// One member gets a damaged dealing, and the same again when it complains.
    GarblesAndInsists,
    /// One member gets another dealing than the others.
    Equivocates,
    Cheats(Cheat),
}

impl Fault {
    /// The part of the fault that lies inside the channels.
    pub fn script(self) -> Option<Box<dyn Script>> {
        let secret = || Secret::new([7; 32]);
        let mut dealt = BTreeMap::new();
        let misdeal = move |batch: &Batch, messages: &mut Vec<Outbound>| match batch.kind {
            Kind::Round(DEAL) => {
                if let Some(Outbound { seat, body, .. }) = messages.first_mut() {
                    match self {
                        Self::Equivocates => *body = forge::valid(batch, true, &secret()).swap_remove(*seat),
                        _ => body.iter_mut().take(1).for_each(|byte| *byte ^= 1),
                    }
                }
                dealt.extend(messages.iter().map(|message| (message.seat, message.body.clone())));
            }
            Kind::Round(ANSWER) if self == Self::GarblesAndInsists => {
                let context = batch.context();
                for message in messages {
                    let again = |Answer { accusation, asker, .. }| {
                        let pieces = Pieces::new(&context, dealt.get(&accusation.accuser.0)?);
                        accusation.answer(&context, &pieces, &[asker], &secret(), batch.identity).pop()
                    };
                    let honest: Vec<Answer> = wire::decode(&message.body).unwrap_or_default();
                    message.write(&honest.into_iter().filter_map(again).collect::<Vec<_>>());
                }
            }
            _ => {}
        };
        match self {
            Self::None | Self::Vanishes { .. } => None,
            Self::Garbles | Self::GarblesAndInsists | Self::Equivocates => Some(Box::new(misdeal)),
            Self::Cheats(cheat) => Some(Box::new(Cheater::new(cheat, &secret()))),
        }
    }
}
