//! The result round, and a server that tries to hand out different results.

use std::sync::Arc;

use hushsum::sum::message::ToClient;
use hushsum::sum::{
    Aggregate, Certificate, Certified, Certifier, Failure, Job, Recipient, Refusal, Round, Site,
};
use hushsum::{Envelope, Error, Machine, MemoryLedger, Options, Threat, Time, Update};

use crate::driver::Driver;
use crate::{assert_says, sparse};

/// Clients that have done their part in a sum, and what the server has learnt.
struct Summed {
    job: Arc<Job>,
    sites: Vec<Site>,
    clients: Vec<Recipient>,
    aggregate: Aggregate,
}

impl Summed {
    /// `is_gone` tells whether the server no longer hears from a client in a round.
    fn new(driver: Driver, is_gone: impl Fn(usize, Round) -> bool) -> Self {
        let Driver { job, sites, clients, mut server, .. } = driver;
        let mut clients: Vec<_> = clients.into_iter().map(Recipient::new).collect();
        let mut now = Time::ZERO;
        while let Some(round) = server.round() {
            server.receive(now, collect_sent(&mut clients, |party| !is_gone(party, round)));
            if server.round() == Some(round) {
                now = server.deadline().unwrap();
                server.receive(now, Vec::new());
            }
            server
                .send_all()
                .into_iter()
                .for_each(|sent| deliver(&mut clients[sent.peer], &job, [sent.bytes]));
        }
        Self { job, sites, clients, aggregate: server.outcome().unwrap().unwrap() }
    }

    fn honestly(parties: usize, options: &Options) -> Self {
        Self::new(Driver::new(parties, options), |_, _| false)
    }

    /// Asks some of the clients to sign an aggregate.
    fn certify(&mut self, aggregate: &Aggregate, asks: impl Fn(usize) -> bool) -> Result<Certificate, Error> {
        let mut certifier = Certifier::new(self.job.clone(), aggregate);
        for request in certifier.send_all().into_iter().filter(|request| asks(request.peer)) {
            deliver(&mut self.clients[request.peer], &self.job, [request.bytes]);
        }
        certifier.receive(Time::ZERO, collect_sent(&mut self.clients, asks));
        certifier.deadline().inspect(|&deadline| certifier.receive(deadline, Vec::new()));
        certifier.send_all();
        certifier.outcome().unwrap()
    }

    fn deliver_result(
        &mut self,
        party: usize,
        certificate: &Certificate,
        value: &Update,
    ) -> Result<Certified, Error> {
        deliver(&mut self.clients[party], &self.job, certificate.messages(&self.job, value));
        self.clients[party].send_all();
        self.clients[party].outcome().unwrap()
    }

    fn copy(&self, party: usize, site: Site) -> Recipient {
        Recipient::restore(self.job.clone(), site, None, &self.clients[party].save()).unwrap()
    }

    /// The model that learns nothing.
    fn forgery(&self) -> Aggregate {
        Aggregate { value: vec![0f32; 4].into(), ..self.aggregate.clone() }
    }
}

fn collect_sent(clients: &mut [Recipient], from: impl Fn(usize) -> bool) -> Vec<Envelope> {
    let sent = |(peer, client): (usize, &mut Recipient)| {
        client.send_all().into_iter().map(move |sent| Envelope { peer, ..sent })
    };
    clients.iter_mut().enumerate().flat_map(sent).filter(|sent| from(sent.peer)).collect()
}

fn deliver(client: &mut Recipient, job: &Job, messages: impl IntoIterator<Item = Vec<u8>>) {
    client.receive(
        Time::ZERO,
        messages.into_iter().map(|bytes| Envelope { peer: job.server(), bytes }).collect(),
    );
}

/// Whether the server gets two results signed, if the first `colluders` sign both. It asks the first `split`
/// clients for one result, and then everyone for the other.
fn forks(parties: usize, options: &Options, colluders: usize, split: usize) -> bool {
    let mut sum = Summed::honestly(parties, options);
    let forgetful = |site: &Site| Site { ledger: Arc::new(MemoryLedger::default()), ..site.clone() };
    let twins: Vec<_> = (0..colluders).map(|party| sum.copy(party, forgetful(&sum.sites[party]))).collect();
    let first = sum.certify(&sum.forgery(), |party| party < split);
    sum.clients.splice(..colluders, twins);
    first.is_ok() && sum.certify(&sum.aggregate.clone(), |_| true).is_ok()
}

#[test]
fn no_split_of_the_members_gives_two_signed_results() {
    let honest_keys = Options { threat: Some(Threat::HonestKeys), ..Options::default() };
    for (parties, options, colluders) in
        [(2, Options::default(), 0), (7, Options::default(), 2), (7, honest_keys, 2)]
    {
        assert!((0..=parties).all(|split| !forks(parties, &options, colluders, split)));
    }
    assert!(forks(7, &Options::default(), 3, 5), "one colluder beyond the plan is enough");
}

#[test]
fn on_the_ring_the_witnesses_sign_for_all() {
    let mut sum = Summed::honestly(40, &sparse());
    let (plan, witnesses) = (sum.job.plan().clone(), sum.job.witnesses().to_vec());
    assert!(plan.ring().is_some() && witnesses.len() < 40);
    let quorum = &witnesses[..plan.quorum()];
    let certificate = sum.certify(&sum.aggregate.clone(), |party| quorum.contains(&party)).unwrap();
    assert_says(sum.certify(&sum.forgery(), |_| true), "witnesses signed the result");
    let value = sum.aggregate.value.clone();
    assert!((0..40).all(|party| sum.deliver_result(party, &certificate, &value).unwrap().value == value));
}

#[test]
fn a_member_refuses_any_result_but_the_signed_one() {
    let mut sum = Summed::honestly(5, &Options::default());
    let (aggregate, forgery) = (sum.aggregate.clone(), sum.forgery().value);
    let certificate = sum.certify(&aggregate, |_| true).unwrap();
    assert_eq!(sum.deliver_result(0, &certificate, &forgery), Err(Refusal::OtherResult.into()));

    let messages: Vec<_> = certificate.messages(&sum.job, &forgery).collect();
    let ToClient::Certificate { list, digest, signatures } = crate::driver::to_client(&messages[0]) else {
        panic!()
    };
    let offers = [
        (ToClient::Certificate { list, digest: forgery.digest(), signatures }, Refusal::UnsignedResult),
        (ToClient::Certificate { list, digest, signatures: &[] }, Refusal::UnsignedResult),
        (ToClient::Certificate { list: &[0b1111], digest, signatures }, Refusal::OtherSurvivors),
        (crate::driver::to_client(&messages[1]), Refusal::UnsignedResult),
    ];
    for (offer, refusal) in offers {
        let mut client = sum.copy(1, sum.sites[1].clone());
        deliver(&mut client, &sum.job, [sum.job.envelope(1, &offer).bytes, messages[1].clone()]);
        assert_eq!(client.outcome(), Some(Err(refusal.into())));
    }
    assert_eq!(sum.deliver_result(1, &certificate, &aggregate.value).unwrap().included, [0, 1, 2, 3, 4]);
}

#[test]
fn a_copy_of_a_witness_signs_no_second_result() {
    let mut sum = Summed::honestly(3, &Options::default());
    let mut copy = sum.copy(0, sum.sites[0].clone());
    sum.certify(&sum.aggregate.clone(), |_| true).unwrap();
    deliver(&mut copy, &sum.job, [sum.job.envelope(0, &ToClient::Sign { digest: [0; 32] }).bytes]);
    assert!(copy.send_all().is_empty());
    assert_says(copy.outcome().unwrap(), "each id is used once");
}

#[test]
fn the_planned_dropouts_leave_a_result_whenever_they_go() {
    let curious = Options { threat: Some(Threat::Curious), ..Options::default() };
    for (parties, options) in [(7, Options::default()), (7, curious), (40, sparse())] {
        for leaves in [Round::Upload, Round::Consistency, Round::Unmask, Round::Result] {
            let driver = Driver::new(parties, &options);
            let candidates = driver.job.witnesses().iter().copied().chain(0..parties);
            let gone: Vec<usize> = candidates.take(driver.job.plan().dropouts()).collect();
            let mut sum = Summed::new(driver, |party, round| gone.contains(&party) && round >= leaves);
            let aggregate = sum.aggregate.clone();
            let certificate = sum.certify(&aggregate, |party| !gone.contains(&party)).unwrap();
            // Whoever was late only with its last message has done its part.
            for party in (0..parties).filter(|party| leaves >= Round::Unmask || !gone.contains(party)) {
                let taken = sum.deliver_result(party, &certificate, &aggregate.value).unwrap();
                assert_eq!((&taken.value, &taken.included), (&aggregate.value, &aggregate.included));
            }
        }
    }
}

#[test]
fn a_member_that_was_left_out_can_check_the_result_from_anyone() {
    let mut sum = Summed::new(Driver::new(5, &Options::default()), |party, _| party == 4);
    let aggregate = sum.aggregate.clone();
    let certificate = sum.certify(&aggregate, |_| true).unwrap();
    assert_eq!(sum.clients[4].outcome(), Some(Err(Failure::Dismissed.into())));
    assert_eq!(certificate.verify(&sum.job, &aggregate.value), Ok(vec![0, 1, 2, 3]));
    assert_eq!(certificate.verify(&sum.job, &sum.forgery().value), Err(Refusal::OtherResult));
    let next = Driver::with(vec![aggregate.value.clone(); 5], &Options::default(), "next", 1);
    assert_eq!(certificate.verify(&next.job, &aggregate.value), Err(Refusal::UnsignedResult));
}

#[test]
fn a_long_result_comes_in_bounded_parts_that_may_repeat() {
    let tensor = hushsum::Tensor::from(vec![1f32; 300_000]);
    let update =
        Update::new([("a", tensor.clone()), ("empty", vec![0u8; 0].into()), ("tied", tensor)]).unwrap();
    let mut sum = Summed::new(Driver::with(vec![update; 2], &Options::default(), "test", 1), |_, _| false);
    let Aggregate { value, .. } = sum.aggregate.clone();
    let certificate = sum.certify(&sum.aggregate.clone(), |_| true).unwrap();
    let messages: Vec<_> = certificate.messages(&sum.job, &value).collect();
    assert!(
        messages.len() > 2
            && messages.iter().all(|message| message.len() <= sum.job.plan().max_message_len())
    );
    assert!(messages.concat().len() < 1_201_000);

    deliver(&mut sum.clients[0], &sum.job, messages[..2].to_vec());
    sum.clients[0] = sum.copy(0, sum.sites[0].clone());
    let taken = sum.deliver_result(0, &certificate, &value).unwrap().value;
    assert_eq!((taken.layout(), &taken), (value.layout(), &value));

    deliver(&mut sum.clients[1], &sum.job, messages[..2].to_vec());
    let deadline = sum.clients[1].deadline().unwrap();
    sum.clients[1].receive(deadline, Vec::new());
    assert_eq!(sum.clients[1].outcome(), Some(Err(Failure::NoResult.into())));
}
