//! Long-lived parties.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::scope;

use hushsum::{Rule, Update};
use hushsum_net::{Contribution, Draft, Party, Request, Server};
use tempfile::TempDir;

const ROUNDS: usize = 6;

fn update(value: usize) -> Update {
    vec![value as u8; 3].into()
}

#[test]
fn one_party_runs_many_aggregations_and_outlives_its_errors() {
    for (rule, relay) in [(Rule::Mean, false), (Rule::Median, false), (Rule::Median, true)] {
        let folder = TempDir::new().unwrap();
        let federation = Draft { relay, ..Draft::new(rule) }.create(folder.path(), 5).unwrap();
        let path = |name: &str| folder.path().join(name);
        let train = |me: usize| {
            let mut party = Party::open(&path(Draft::FILE), &path(&format!("party-{me}.key"))).unwrap();
            for round in 0..ROUNDS {
                let contribution = || Contribution::new(round.to_string(), update(10 * round + me));
                let outcome = party.aggregate(contribution(), &mut |_| true).unwrap();
                assert_eq!((outcome.value, outcome.report.counted), (update(10 * round + 2), 5));
                assert!(!party.aggregate(contribution(), &mut |_| true).unwrap_err().is_failure());
            }
        };
        scope(|scope| {
            (0..5).for_each(|me| _ = scope.spawn(move || train(me)));
            // The server is a new one in every other round, as it is under a shell's loop.
            for rounds in (0..ROUNDS).step_by(2).filter(|_| federation.server().is_some()) {
                let mut server = Server::open(&path(Draft::FILE), &path("server.key")).unwrap();
                for round in [rounds, rounds + 1] {
                    let served = server.aggregate(Request::new(round.to_string()), &mut |_| true).unwrap();
                    assert_eq!(served.value, (!relay).then(|| update(10 * round + 2)));
                }
            }
        });
    }
}

#[test]
fn another_thread_can_interrupt_and_a_wait_uses_up_nothing() {
    let folder = TempDir::new().unwrap();
    Draft::new(Rule::Median).create(folder.path(), 4).unwrap();
    let open =
        |me| Party::open(&folder.path().join(Draft::FILE), &folder.path().join(format!("party-{me}.key")));
    let mut parties = [0, 1, 2, 3].map(|me| open(me).unwrap());
    let go_on = AtomicBool::new(true);
    let error = scope(|scope| {
        let waiting = scope
            .spawn(|| parties[0].aggregate(Contribution::new("id", update(0)), &mut |_| go_on.load(Relaxed)));
        go_on.store(false, Relaxed);
        waiting.join().unwrap().unwrap_err()
    });
    assert!(error.is_failure() && error.to_string().contains("interrupted"));
    scope(|scope| {
        for party in &mut parties {
            let contribution = Contribution::new("id", update([0, 2, 2, 3][party.number()]));
            scope
                .spawn(|| assert_eq!(party.aggregate(contribution, &mut |_| true).unwrap().value, update(2)));
        }
    });
}
