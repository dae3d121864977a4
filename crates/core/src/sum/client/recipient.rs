//! A client's side of the result round: it signs the result's hash if it is a witness, checks the
//! certificate, and downloads the values.

use std::sync::Arc;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Client, Site, State};
use crate::crypto::Digest;
use crate::sum::crypto::Statement;
use crate::sum::message::{Members, ToClient, ToServer};
use crate::sum::{Certificate, Failure, Job, Refusal, Round};
use crate::{Envelope, Error, InputError, Machine, Time, Update, saved};

/// How many round timeouts the server gets to collect the last shares, unmask the sum and have it signed.
/// It gets as many again for the download.
const RESULT_TIMEOUTS: u32 = 4;

/// A result that is certain to be the same for every member.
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

/// The progress of the result round. It is saved with the client.
#[derive(Default, Serialize, Deserialize)]
struct Download {
    /// Set once the client has done its part.
    deadline: Option<Time>,
    has_signed: bool,
    certificate: Option<Certificate>,
    /// The bytes received so far for each tensor, and their total.
    tensors: Vec<ByteBuf>,
    received: usize,
}

impl Recipient {
    /// Takes over a client that has not ended.
    pub fn new(client: Client) -> Self {
        Self { client, download: Download::default() }
    }

    /// As [`Client::save`]. The state holds the part of the result that has arrived.
    pub fn save(&self) -> Wiped<u8> {
        let Client { job, data, .. } = &self.client;
        saved::save(&job.digest, data.party, &(data, &self.download))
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
        let (data, download) = saved::restore(&job.digest, party, saved)?;
        Ok(Self { client: Client::resume(job, site, update, data)?, download })
    }

    /// The survivors, from the moment that the client has done its part until it ends.
    fn survivors(&self) -> Option<&Members> {
        if let State::Done(survivors) = &self.client.data.state { Some(survivors) } else { None }
    }

    fn handle(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Some(message) = self.client.read(bytes)? else { return Ok(()) };
        match (self.survivors(), message) {
            (None, ToClient::Sign { .. } | ToClient::Certificate { .. } | ToClient::Values { .. }) => {
                Err(Refusal::EarlyResult.into())
            }
            (Some(survivors), ToClient::Sign { digest }) => self.sign(&survivors.digest(), &digest),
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

    /// The ledger lets a witness sign one result for an id, however many copies of its state exist.
    fn sign(&mut self, survivors: &Digest, value: &Digest) -> Result<(), Error> {
        let client = &mut self.client;
        if client.job.graph.is_witness(client.data.party) && !self.download.has_signed {
            client.claim(Round::Result)?;
            let signature = client.job.sign(&client.site.identity, Statement::Result { survivors, value });
            client.queue(&ToServer::Signed(signature));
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

    fn is_downloaded(&self) -> bool {
        self.download.certificate.is_some()
            && self.download.received as u128 == self.client.job.session.layout.bytes()
    }

    fn finish(&mut self) -> Option<Result<Certified, Error>> {
        let (job, Download { certificate, tensors, .. }) =
            (&self.client.job, std::mem::take(&mut self.download));
        let certificate = certificate?;
        let value = job.session.layout.fill(tensors.into_iter().map(ByteBuf::into_vec).collect());
        self.client.data.state = State::Ended;
        let included = certificate.check_value(job, &value).map_err(Error::from);
        Some(included.map(|included| Certified { value, included, certificate }))
    }
}

impl Machine for Recipient {
    type Output = Certified;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let (before, server) = (self.client.round(), self.client.job.server());
        for envelope in inbox.iter().filter(|envelope| envelope.peer == server) {
            if !matches!(self.client.data.state, State::Ended)
                && let Err(error) = self.handle(&envelope.bytes)
            {
                self.client.fail(error);
            }
        }
        self.client.handle_timeout(before, now);
        if self.survivors().is_some() {
            let timeout = self.client.job.wait(Round::Result).saturating_mul(RESULT_TIMEOUTS);
            if now >= *self.download.deadline.get_or_insert(now.saturating_add(timeout))
                && !self.is_downloaded()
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
        if self.survivors().is_some() && self.client.data.outbox.is_empty() && self.is_downloaded() {
            return self.finish();
        }
        self.client.failure.take().map(Err)
    }
}
