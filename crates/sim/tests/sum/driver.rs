//! A sum that is driven by hand, so that a test can stand between the clients and the server.

use std::sync::Arc;

use hushsum::sum::message::{Header, Members, ToClient, ToServer};
use hushsum::sum::{Aggregate, Client, Job, Plan, Round, Server, Site};
use hushsum::{
    Envelope, Error, Identity, Machine, MemoryLedger, Options, Rng, Roster, Rule, Session, Time, Update, wire,
};

pub struct Driver {
    pub job: Arc<Job>,
    pub sites: Vec<Site>,
    pub updates: Vec<Update>,
    pub clients: Vec<Client>,
    pub server: Server,
    /// The server's undelivered messages to each client.
    pub inbox: Vec<Vec<Vec<u8>>>,
    now: Time,
}

impl Driver {
    /// Client `i` holds four times the value `i`.
    pub fn new(parties: usize, options: &Options) -> Self {
        Self::with((0..parties).map(|party| vec![party as f32; 4].into()).collect(), options, "test", 1)
    }

    pub fn with(updates: Vec<Update>, options: &Options, id: &str, seed: u64) -> Self {
        let mut rng = Rng::insecure_from_seed(0);
        let site = |_| Site {
            identity: Identity::generate(&mut rng).into(),
            ledger: Arc::new(MemoryLedger::default()),
        };
        let sites: Vec<Site> = updates.iter().map(site).collect();
        let roster = Roster::new(sites.iter().map(|site| site.identity.public()).collect()).unwrap();
        let job = job(Session::new(id, roster, updates[0].layout()), options);
        let client = |(party, site): (usize, &Site)| {
            Client::new(job.clone(), site.clone(), updates[party].clone(), 1, client_rng(seed, party))
        };
        let clients = sites.iter().enumerate().map(client).collect::<Result<_, _>>().unwrap();
        let (server, inbox) = (Server::new(job.clone()), vec![Vec::new(); sites.len()]);
        Self { job, sites, updates, clients, server, inbox, now: Time::ZERO }
    }

    /// Runs honestly until the server's messages that open `round` lie in the inbox.
    pub fn until(mut self, round: Round) -> Self {
        while self.server.round() < Some(round) {
            self.round(&mut |_, _| {});
        }
        self
    }

    /// Delivers a client's inbox, and returns its answer, or why it has given up.
    pub fn step(&mut self, party: usize) -> Result<Vec<Vec<u8>>, Error> {
        let (client, peer) = (&mut self.clients[party], self.job.server());
        client
            .receive(Time::ZERO, self.inbox[party].drain(..).map(|bytes| Envelope { peer, bytes }).collect());
        let answer: Vec<Vec<u8>> = client.send_all().into_iter().map(|envelope| envelope.bytes).collect();
        match client.outcome() {
            Some(Err(error)) => {
                assert!(answer.is_empty(), "a refusal must look like a dropout");
                Err(error)
            }
            _ => Ok(answer),
        }
    }

    /// Plays one round, to its deadline if need be. `edit` may change each client's answer.
    pub fn round(&mut self, edit: &mut dyn FnMut(usize, &mut Vec<Vec<u8>>)) {
        let (round, mut inbox) = (self.server.round(), Vec::new());
        for peer in 0..self.clients.len() {
            let mut answer = self.step(peer).unwrap_or_default();
            edit(peer, &mut answer);
            inbox.extend(answer.into_iter().map(|bytes| Envelope { peer, bytes }));
        }
        self.server.receive(self.now, inbox);
        if self.server.round() == round {
            self.now = self.server.deadline().unwrap();
            self.server.receive(self.now, Vec::new());
        }
        self.server
            .send_all()
            .into_iter()
            .for_each(|envelope| self.inbox[envelope.peer].push(envelope.bytes));
    }

    pub fn finish(&mut self, edit: &mut dyn FnMut(usize, &mut Vec<Vec<u8>>)) -> Result<Aggregate, Error> {
        while self.server.round().is_some() {
            self.round(edit);
        }
        self.server.outcome().unwrap()
    }

    /// Replaces a client's inbox.
    pub fn set_inbox(&mut self, party: usize, message: ToClient) {
        self.inbox[party] = vec![self.job.envelope(party, &message).bytes];
    }

    /// Takes clients off the list in a client's inbox.
    pub fn unlist(&mut self, party: usize, removed: &[usize]) {
        let (inbox, parties) = (self.inbox[party].remove(0), self.clients.len());
        let (_, mut message): (Header, ToClient) = wire::decode(&inbox).unwrap();
        let (ToClient::Sharers { list, .. } | ToClient::Survivors { list, .. }) = &mut message else {
            panic!("no list")
        };
        let true_list = Members::decode(list, parties).unwrap();
        let false_list: Members =
            (0..parties).map(|at| true_list.contains(at) && !removed.contains(&at)).collect();
        *list = false_list.bytes();
        self.set_inbox(party, message);
    }

    /// A second process with the same saved state.
    pub fn copy(&self, party: usize) -> Client {
        let (client, site) = (&self.clients[party], self.sites[party].clone());
        let update = client.needs_update().then(|| self.updates[party].clone());
        Client::restore(self.job.clone(), site, update, &client.save()).unwrap()
    }
}

pub fn client_rng(seed: u64, party: usize) -> Rng {
    Rng::insecure_from_seed((seed + 1) << 32 | party as u64)
}

pub fn job(session: Session, options: &Options) -> Arc<Job> {
    let plan = Plan::new(Rule::Sum, session.roster.keys().len(), &session.layout, options).unwrap();
    Job::new(plan, session).unwrap()
}

pub fn to_server(bytes: &[u8]) -> ToServer<'_> {
    wire::decode::<(Header, _)>(bytes).unwrap().1
}

pub fn to_client(bytes: &[u8]) -> ToClient<'_> {
    wire::decode::<(Header, _)>(bytes).unwrap().1
}

/// The words of the first segment of a 64-bit upload.
pub fn uploaded(answer: &[Vec<u8>]) -> Vec<u64> {
    let ToServer::Segment { words, .. } = to_server(&answer[0]) else { panic!("no upload") };
    bytemuck::pod_collect_to_vec(words)
}
