//! Why a sum failed, why a client refused to go on, and why the server left a client out.

use serde::{Deserialize, Serialize};

use super::Round;
use crate::{AggregationError, Error, PROTOCOL_VERSION};

/// Why a party to a sum has no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Failure {
    #[error("only {stayed} of {parties} clients stayed through the {round} round, and {needed} are needed")]
    TooFewClients { round: Round, stayed: usize, parties: usize, needed: usize },
    #[error("too many neighbours on the ring left by the {round} round to keep the others' updates hidden")]
    RingCut { round: Round },
    #[error("only {signed} witnesses signed the list of survivors, and {needed} are needed")]
    TooFewWitnesses { signed: usize, needed: usize },
    #[error("only {signed} witnesses signed the result, and no member takes it from fewer than {needed}")]
    TooFewSigners { signed: usize, needed: usize },
    #[error("client {owner}'s masks cannot be removed: {shares} good shares came, and {needed} are needed")]
    TooFewShares { owner: usize, shares: usize, needed: usize },
    #[error("client {owner}'s masks cannot be removed: its shares do not give the secret that it announced")]
    WrongSecret { owner: usize },
    #[error(
        "client {owner}'s masks cannot be removed: it, or a client that holds a share of its secret, lied"
    )]
    WrongShare { owner: usize },
    #[error("the masks did not cancel: a client sent a damaged upload")]
    Spoiled,
    #[error("the server went on without this client, or gave up")]
    Dismissed,
    #[error("the server did not close the {round} round in time")]
    ServerSilent { round: Round },
    #[error("the server did not send the result in time")]
    NoResult,
    #[error("this client refused to go on: {0}")]
    Refused(#[from] Refusal),
}

/// What a client found wrong with the server's message. The server sees only a dropout.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Refusal {
    #[error(
        "the releases of hushsum differ: the server does not speak version {PROTOCOL_VERSION} of the protocol"
    )]
    OtherVersion,
    #[error("the server has other settings, members, tensors, base model or instructions")]
    OtherSettings,
    #[error("the server's message is malformed")]
    Malformed,
    #[error("the keys given for client {0} are not signed by it, or are weak")]
    BadKeys(usize),
    #[error("client {0} is listed, but its keys were withheld")]
    KeysWithheld(usize),
    #[error("the server's list has {listed} clients, and {needed} are needed")]
    ShortList { listed: usize, needed: usize },
    #[error("the server's list leaves a gap in the ring")]
    RingCut,
    #[error("the server's list leaves this client out")]
    NotListed,
    #[error("the server lists a survivor that sent no shares")]
    SurvivorNotSharer,
    #[error("too few surviving witnesses signed the lists that this client saw")]
    NoQuorum,
    #[error("the server offered a result before this client had done its part")]
    EarlyResult,
    #[error("too few witnesses signed the server's result, so other members may have got another")]
    UnsignedResult,
    #[error("the server's result is not the one that the witnesses signed")]
    OtherResult,
    #[error("the server's result lists other survivors than this client saw")]
    OtherSurvivors,
}

/// Why the server stopped listening to a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Absence {
    #[error("it did not finish the {0} round in time")]
    Silent(Round),
    #[error("it has other settings, members, tensors, base model or instructions")]
    OtherSettings,
    #[error("it sent a malformed message")]
    Malformed,
    #[error("its signature is wrong")]
    BadSignature,
    #[error("it sent a weak key")]
    WeakKey,
    #[error("the releases of hushsum differ: it does not speak version {PROTOCOL_VERSION} of the protocol")]
    OtherVersion,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        AggregationError::Sum(failure).into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Failure::Refused(refusal).into()
    }
}
