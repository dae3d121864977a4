//! Ways to misbehave in a sum. Each one edits the messages of an honest party.

use std::collections::{HashMap, HashSet};

use hushsum::sum::Plan;
use hushsum::sum::Round;
use hushsum::sum::message::{Header, Members, ToClient, ToServer};
use hushsum::{Envelope, InputError, Threat, wire};
use strum::{Display, EnumMessage, EnumString, VariantArray};

use crate::Scenario;

/// A way to misbehave in a sum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray, EnumMessage)]
#[strum(serialize_all = "kebab-case")]
pub enum Cheat {
    /// Each cheater picks another of the ways that the sum survives.
    Mixed,
    /// Never appears.
    Silent,
    /// Vanishes after it has sent its keys.
    DropAfterKeys,
    /// Vanishes after it has shared its seeds.
    DropAfterShares,
    /// Vanishes in the middle of its upload.
    DropMidUpload,
    /// Vanishes after its upload, which still counts.
    DropAfterUpload,
    /// Vanishes just before the last round; its upload still counts.
    DropBeforeUnmask,
    /// Announces a key of low order, under a signature that does not match.
    BadKeys,
    /// Deals shares that nobody can decrypt, and stays.
    BadDealing,
    /// Releases wrong shares of its neighbours' seeds, and a wrong seed of its own.
    BadShares,
    /// Sends noise in place of its upload's messages.
    Garbage,
    /// Uploads a well-formed but damaged vector. The sum fails with an error.
    BadUpload,
    /// The server claims that a client dropped, though it has its upload. The upload stays hidden.
    FalseDropout,
    /// The server tells half of the clients that a survivor dropped. No quorum signs, and the sum fails.
    LyingServer,
}

/// Which parties cheat in a scenario, and how.
pub(super) struct Cheaters {
    parties: usize,
    clients: HashMap<usize, Cheat>,
    /// The server's cheat, and the clients that it lies about.
    server: Option<(Cheat, HashSet<usize>)>,
}

impl Cheaters {
    pub fn new(scenario: &Scenario, plan: &Plan) -> Result<Self, InputError> {
        use Cheat::*;
        let parties = plan.parties();
        let mut assigned = Self { parties, clients: HashMap::new(), server: None };
        if let Some(cheat) = scenario.cheat::<Cheat>()? {
            let by_server = matches!(cheat, FalseDropout | LyingServer);
            let curious = plan.threat() == Threat::Curious;
            if by_server && curious {
                return Err(InputError::CuriousCheat { cheat: cheat.to_string() });
            }
            let mut cheaters = scenario.cheaters.clone();
            if cheaters.is_empty() {
                // By default, as many cheat as the plan tolerates, both as colluders and as further dropouts.
                let spare = plan.dropouts().saturating_sub(scenario.drop.len()).min(plan.colluders());
                let staying = (0..parties).rev().filter(|party| !scenario.drop.contains(party));
                cheaters.extend(staying.take(if by_server { 1 } else { spare.max(1) }));
            }
            let ways =
                [DropMidUpload, BadShares, Garbage, DropAfterUpload, BadKeys, BadDealing, DropAfterKeys];
            // Against a curious server, shares have no commitments that would tell the wrong ones.
            let ways = ways.into_iter().chain([DropBeforeUnmask, DropAfterShares, Silent]);
            let ways = ways.filter(|&way| !(curious && way == BadShares)).cycle();
            match cheat {
                Mixed => assigned.clients.extend(cheaters.into_iter().zip(ways)),
                _ if by_server => assigned.server = Some((cheat, cheaters.into_iter().collect())),
                _ => assigned.clients.extend(cheaters.into_iter().map(|party| (party, cheat))),
            }
        }
        assigned.clients.extend(scenario.drop.iter().map(|&party| (party, DropAfterShares)));
        Ok(assigned)
    }

    pub fn client(&self, party: usize) -> Behaviour {
        self.clients.get(&party).map_or(Behaviour::Honest, |&cheat| Behaviour::Client(cheat))
    }

    pub fn server(&self) -> Behaviour {
        match self.server.clone() {
            None => Behaviour::Honest,
            Some((Cheat::FalseDropout, victims)) => Behaviour::IgnoresUploads { victims },
            Some((_, victims)) => Behaviour::Equivocates { victims, parties: self.parties },
        }
    }
}

/// What one party does to its messages.
pub(super) enum Behaviour {
    Honest,
    Client(Cheat),
    IgnoresUploads { victims: HashSet<usize> },
    Equivocates { victims: HashSet<usize>, parties: usize },
}

impl Behaviour {
    /// Whether this incoming message reaches the honest machine.
    pub fn receives(&self, envelope: &Envelope) -> bool {
        match self {
            Self::IgnoresUploads { victims } if victims.contains(&envelope.peer) => {
                !matches!(wire::decode::<(Header, _)>(&envelope.bytes), Some((_, ToServer::Uploaded { .. })))
            }
            // A client that has left does not go on to mask its update.
            Self::Client(Cheat::DropAfterShares) => {
                !matches!(wire::decode::<(Header, _)>(&envelope.bytes), Some((_, ToClient::Sharers { .. })))
            }
            _ => true,
        }
    }

    /// What is sent in place of this outgoing message, if anything.
    pub fn rewrite(&self, Envelope { peer, mut bytes }: Envelope) -> Option<Envelope> {
        match self {
            Self::Client(cheat) => bytes = cheat.rewrite(&bytes)?,
            Self::Equivocates { victims, parties } if peer % 2 == 0 => {
                if let (header, ToClient::Survivors { list, macs }) = wire::decode::<(Header, _)>(&bytes)? {
                    let list = Members::decode(list, *parties)?;
                    let false_list: Members =
                        (0..*parties).map(|at| list.contains(at) && !victims.contains(&at)).collect();
                    bytes = wire::encode(&(header, ToClient::Survivors { list: false_list.bytes(), macs }));
                }
            }
            _ => {}
        }
        Some(Envelope { peer, bytes })
    }
}

impl Cheat {
    /// What a client that cheats in this way sends in place of an honest message, if anything.
    pub fn rewrite(self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (header, message): (Header, ToServer) = wire::decode(bytes)?;
        let gone = match self {
            Self::Silent => true,
            Self::DropAfterKeys => message.round() > Round::Keys,
            Self::DropAfterShares => message.round() > Round::Shares,
            Self::DropMidUpload => {
                message.round() > Round::Shares && !matches!(message, ToServer::Segment { index: 0, .. })
            }
            Self::DropAfterUpload => message.round() > Round::Upload,
            Self::DropBeforeUnmask => message.round() > Round::Consistency,
            _ => false,
        };
        let encode = |message: ToServer| wire::encode(&(header, message));
        (!gone).then(|| match (self, message) {
            (Self::BadKeys, ToServer::Keys { keys, signature }) => {
                encode(ToServer::Keys { keys: [[0; 32], keys[1]], signature })
            }
            (Self::BadDealing, ToServer::Shares { seed, sealed, commitments }) => {
                encode(ToServer::Shares { seed, sealed: &damage_items(sealed, 56), commitments })
            }
            (Self::BadShares, ToServer::Unmask { seed, shares }) => {
                encode(ToServer::Unmask { seed: seed.map(|byte| !byte), shares: &damage_items(shares, 20) })
            }
            (Self::Garbage, ToServer::Segment { words, .. }) => {
                [&wire::encode(&header)[..], &[0xff], words].concat()
            }
            (Self::BadUpload, ToServer::Segment { index: 0, words }) => encode(ToServer::Segment {
                index: 0,
                words: &[&[words[0].wrapping_add(1)], &words[1..]].concat(),
            }),
            _ => bytes.into(),
        })
    }
}

/// Flips a bit in each item of `size` bytes, and none in the bitmap before them.
fn damage_items(slots: &[u8], size: usize) -> Vec<u8> {
    let (mut damaged, mut bitmap, mut items) = (slots.to_vec(), 0, 0);
    while bitmap + items * size < slots.len() {
        (bitmap, items) = (bitmap + 1, items + slots[bitmap].count_ones() as usize);
    }
    damaged[bitmap..].iter_mut().step_by(size).for_each(|byte| *byte ^= 1);
    damaged
}
