//! A client's side of the result round.

use std::sync::Arc;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Client, Site, Stage};
use crate::crypto::Digest;
use crate::sum::keys::{self, Statement};
use crate::sum::message::{Members, ToClient, ToServer};
use crate::sum::{Certificate, Failure, Job, Refusal, Round};
use crate::{Envelope, Error, InputError, Machine, Time, Update, saved};

/// The rounds that the server may take over the last shares, the unmasking and the signatures, and then again
/// over the download.
const PATIENCE: u32 = 4;

/// A result that no other member can have got differently.
#[derive(Debug, Clone, PartialEq)]
pub struct Certified {
    /// The weighted sum or mean, as the server gave it to everyone.
    pub value: Update,
    /// The survivors, as this client checked them and a quorum signed them.
    pub included: Vec<usize>,
    /// The proof of both, for a member that was left out.
    pub certificate: Certificate,
}

/// A [`Client`] that stays for the result, and takes it only with a [`Certificate`].
pub struct Recipient {
    client: Client,
    download: Download,
}

/// Everything that changes, as plain data.
#[derive(Default, Serialize, Deserialize)]
struct Download {
    /// Set once the client has done its part.
    deadline: Option<Time>,
    has_signed: bool,
    certificate: Option<Certificate>,
    /// What has come of each tensor, and the number of those bytes.
    tensors: Vec<ByteBuf>,
    received: usize,
}

impl Recipient {
    /// Takes over a client that has not ended.
    pub fn new(client: Client) -> Self {
        Self { client, download: Download::default() }
    }

    /// As [`Client::save`]. The state holds what has come of the result.
    pub fn save(&self) -> Wiped<u8> {
        let Client { job, state, .. } = &self.client;
        saved::save(&job.digest, state.party, &(state, &self.download))
    }

    /// As [`Client::needs_update`].
    pub fn needs_update(&self) -> bool {
        self.client.needs_update()
    }

    /// As [`Client::update_digests`].
    pub fn update_digests(&self) -> impl Iterator<Item = &Digest> {
        self.client.update_digests()
    }

    /// As [`Client::restore`].
    pub fn restore(
        job: Arc<Job>,
        site: Site,
        update: Option<Update>,
        saved: &[u8],
    ) -> Result<Self, InputError> {
        let party = job.session.roster.position(&site.identity.public())?;
        let (state, download) = saved::restore(&job.digest, party, saved)?;
        Ok(Self { client: Client::resume(job, site, update, state)?, download })
    }

    /// The survivors, from the moment that the client has done its part until it ends.
    fn survivors(&self) -> Option<&Members> {
        if let Stage::Done(survivors) = &self.client.state.stage { Some(survivors) } else { None }
    }

    fn handle(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Some(message) = self.client.read(bytes)? else { return Ok(()) };
        match (self.survivors(), message) {
            (None, ToClient::Sign { .. } | ToClient::Certificate { .. } | ToClient::Values { .. }) => {
                Err(Refusal::EarlyResult.into())
            }
            (Some(survivors), ToClient::Sign { digest }) => self.sign(&keys::digest(survivors), &digest),
            (Some(survivors), ToClient::Certificate { list, digest, signatures }) => {
                if list != survivors.bytes() {
                    return Err(Refusal::OtherSurvivors.into());
                }
                Ok(self.certify(Certificate {
                    survivors: survivors.clone(),
                    digest,
                    signatures: signatures.into(),
                })?)
            }
            (Some(_), ToClient::Values { tensor, start, bytes }) => Ok(self.append(tensor, start, bytes)?),
            _ => self.client.handle(message),
        }
    }

    /// The ledger lets a witness sign one result for an id, whatever copies of its state there are.
    fn sign(&mut self, survivors: &Digest, value: &Digest) -> Result<(), Error> {
        let client = &mut self.client;
        if client.job.graph.is_witness(client.state.party) && !self.download.has_signed {
            client.claim(Round::Result)?;
            let signature = client.job.sign(&client.site.identity, Statement::Result { survivors, value });
            client.say(&ToServer::Signed(signature));
            self.download.has_signed = true;
        }
        Ok(())
    }

    fn certify(&mut self, certificate: Certificate) -> Result<(), Refusal> {
        let (job, download) = (&self.client.job, &mut self.download);
        if download.certificate.is_none() {
            certificate.check_signatures(job)?;
            download.tensors = vec![ByteBuf::new(); job.session.layout.tensors().len()];
            (download.certificate, download.deadline) = (Some(certificate), None);
        }
        Ok(())
    }

    fn append(&mut self, tensor: usize, start: usize, bytes: &[u8]) -> Result<(), Refusal> {
        self.download.certificate.as_ref().ok_or(Refusal::UnsignedResult)?;
        let spec = self.client.job.session.layout.tensors().get(tensor).ok_or(Refusal::Malformed)?;
        let held = &mut self.download.tensors[tensor];
        let lacking = spec.own_values() * spec.dtype.size() - held.len();
        if start < held.len() {
            // A repeat.
            return Ok(());
        }
        if start > held.len() || bytes.len() > lacking {
            return Err(Refusal::Malformed);
        }
        held.reserve_exact(lacking);
        held.extend_from_slice(bytes);
        self.download.received += bytes.len();
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.download.certificate.is_some()
            && self.download.received as u128 == self.client.job.session.layout.bytes()
    }

    fn finish(&mut self) -> Option<Result<Certified, Error>> {
        let (job, Download { certificate, tensors, .. }) =
            (&self.client.job, std::mem::take(&mut self.download));
        let certificate = certificate?;
        let value = job.session.layout.fill(tensors.into_iter().map(ByteBuf::into_vec).collect());
        self.client.state.stage = Stage::Ended;
        let included = certificate.check_value(job, &value).map_err(Error::from);
        Some(included.map(|included| Certified { value, included, certificate }))
    }
}

impl Machine for Recipient {
    type Output = Certified;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let (before, server) = (self.client.round(), self.client.job.server());
        for envelope in inbox.iter().filter(|envelope| envelope.peer == server) {
            if !matches!(self.client.state.stage, Stage::Ended)
                && let Err(error) = self.handle(&envelope.bytes)
            {
                self.client.fail(error);
            }
        }
        self.client.check_time(before, now);
        if self.survivors().is_some() {
            let patience = self.client.job.wait(Round::Result).saturating_mul(PATIENCE);
            if now >= *self.download.deadline.get_or_insert(now.saturating_add(patience)) && !self.is_whole()
            {
                self.client.fail(Failure::NoResult.into());
            }
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        self.client.send()
    }

    fn deadline(&self) -> Option<Time> {
        self.survivors().map_or(self.client.deadline(), |_| self.download.deadline)
    }

    fn progress(&self) -> f64 {
        let downloaded = self.download.received as f64 / self.client.job.session.layout.bytes().max(1) as f64;
        0.9 * self.client.progress() + 0.1 * downloaded
    }

    fn outcome(&mut self) -> Option<Result<Certified, Error>> {
        if self.survivors().is_some() && self.client.state.outbox.is_empty() && self.is_whole() {
            return self.finish();
        }
        self.client.failure.take().map(Err)
    }
}
