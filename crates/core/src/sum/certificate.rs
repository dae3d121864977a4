//! The proof that all clients get the same result.
//!
//! Clients train from the result. A server could send all but one of them a model that learns nothing, and
//! read that one's update from the next sum. So a quorum signs the result's hash before anyone accepts it.
//! Nobody can check the values, so a signed result may still be false, but it is the same for all.

use serde::{Deserialize, Serialize};

use super::crypto::Statement;
use super::message::{Members, ToClient};
use super::{Job, Refusal};
use crate::crypto::Digest;
use crate::{Update, wire};

/// The most that a [`ToClient::Values`] takes beside its values.
const OVERHEAD: usize = 64;

/// A quorum's signatures on a result and its survivors, under one session. Under the threat model `curious`
/// there are no witnesses, so it holds no signatures and proves nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub(super) survivors: Members,
    pub(super) digest: Digest,
    #[serde(with = "serde_bytes")]
    pub(super) signatures: Vec<u8>,
}

impl Certificate {
    /// Checks that `value` is the job's one result, and returns the clients that are in it. With this, a
    /// member that was left out can take the result from anyone.
    pub fn verify(&self, job: &Job, value: &Update) -> Result<Vec<usize>, Refusal> {
        self.check_signatures(job)?;
        self.check_value(job, value)
    }

    /// The messages that hand `value` out. Every included client gets the same ones, in this order.
    pub fn messages<'a>(&'a self, job: &'a Job, value: &'a Update) -> impl Iterator<Item = Vec<u8>> + 'a {
        let Self { survivors, digest, signatures } = self;
        let certificate = ToClient::Certificate { list: survivors.bytes(), digest: *digest, signatures };
        let len = job.plan.max_message_len() - OVERHEAD;
        let tensors = value.tensors().iter().zip(job.session.layout.tensors()).enumerate();
        let pieces =
            tensors.filter(|(_, (_, spec))| spec.own_values() > 0).flat_map(move |(tensor, (values, _))| {
                let piece = move |(at, bytes)| ToClient::Values { tensor, start: at * len, bytes };
                values.bytes().chunks(len).enumerate().map(piece)
            });
        [certificate].into_iter().chain(pieces).map(|message| wire::encode(&(job.header, message)))
    }

    pub(super) fn check_signatures(&self, job: &Job) -> Result<(), Refusal> {
        Members::decode(self.survivors.bytes(), job.plan.parties).ok_or(Refusal::Malformed)?;
        let statement = Statement::Result { survivors: &self.survivors.digest(), value: &self.digest };
        let is_signed = job.has_quorum(&self.signatures, &self.survivors, statement)?;
        is_signed.then_some(()).ok_or(Refusal::UnsignedResult)
    }

    /// The hash covers only the values. The session has fixed their names and shapes.
    pub(super) fn check_value(&self, job: &Job, value: &Update) -> Result<Vec<usize>, Refusal> {
        let is_same =
            job.session.layout.check_tensors(&value.layout()).is_ok() && value.digest() == self.digest;
        is_same.then(|| self.survivors.iter().collect()).ok_or(Refusal::OtherResult)
    }
}
