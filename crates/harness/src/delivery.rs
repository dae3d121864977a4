//! The result round of a sum, as one client sees it.

use std::sync::LazyLock;

use hushsum::sum::{Certifier, Recipient, Server};
use hushsum::{Envelope, Machine, Time, Update};

use crate::case;

const PARTY: usize = 1;

/// The result round of the case `mean`.
pub static DELIVERY: LazyLock<Delivery> = LazyLock::new(Delivery::play);

/// A client that has done its part, and the messages that it gets from then on.
pub struct Delivery {
    saved: Vec<u8>,
    /// The request to sign, the certificate and the values.
    pub messages: Vec<Vec<u8>>,
}

impl Delivery {
    fn play() -> Self {
        let (case, job) = (case("mean"), case("mean").sum());
        let mut clients: Vec<_> =
            (0..case.parties()).map(|party| Recipient::new(case.client(party))).collect();
        let mut server = Server::new(job.clone());
        let aggregate = std::iter::repeat_with(|| {
            exchange(&mut server, &mut clients);
            server.outcome()
        });
        let aggregate = aggregate.flatten().next().unwrap().unwrap();
        let saved = clients[PARTY].save().to_vec();

        let mut certifier = Certifier::new(job.clone(), &aggregate);
        let request = exchange(&mut certifier, &mut clients).remove(PARTY).bytes;
        exchange(&mut certifier, &mut clients);
        let certificate = certifier.outcome().unwrap().unwrap();
        Self {
            saved,
            messages: [request].into_iter().chain(certificate.messages(&job, &aggregate.value)).collect(),
        }
    }

    /// The result that the client takes from these messages, if any.
    pub fn download(&self, messages: &[&[u8]]) -> Option<Update> {
        let (case, peer) = (case("mean"), case("mean").parties());
        let mut client = Recipient::restore(case.sum(), case.site(PARTY), None, &self.saved).unwrap();
        client.receive(
            Time::ZERO,
            messages.iter().map(|&bytes| Envelope { peer, bytes: bytes.into() }).collect(),
        );
        client.send_all();
        Some(client.outcome()?.ok()?.value)
    }
}

/// Delivers the clients' messages, and then the server's answers, which it returns.
fn exchange(server: &mut impl Machine, clients: &mut [Recipient]) -> Vec<Envelope> {
    for (peer, client) in clients.iter_mut().enumerate() {
        server.receive(
            Time::ZERO,
            client.send_all().into_iter().map(|sent| Envelope { peer, ..sent }).collect(),
        );
    }
    let (answers, peer) = (server.send_all(), clients.len());
    for answer in &answers {
        clients[answer.peer].receive(Time::ZERO, vec![Envelope { peer, bytes: answer.bytes.clone() }]);
    }
    answers
}
