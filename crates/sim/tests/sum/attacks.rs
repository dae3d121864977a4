//! A server that tries to get at one client's update.

use std::sync::Arc;

use hushsum::sum::message::{Members, ToClient, ToServer, slots};
use hushsum::sum::{Absence, Client, Failure, Job, Plan, Refusal, Round, Site};
use hushsum::{
    InputError, LedgerError, Machine, MemoryLedger, Options, Rng, Rule, Session, Tensor, Threat, Update,
};

use crate::driver::{Driver, job, to_client, to_server, uploaded};
use crate::{assert_says, attacker, floats};

/// Seven clients, of which five make a cohort and a quorum.
fn seven(threat: Threat) -> Driver {
    Driver::new(7, &options(threat))
}

fn options(threat: Threat) -> Options {
    Options { threat: Some(threat), dropouts: Some(2), ..Options::default() }
}

#[track_caller]
fn assert_refuses(driver: &mut Driver, party: usize, refusal: Refusal) {
    assert_eq!(driver.step(party), Err(refusal.into()));
}

/// Gives client 0 a job of its own.
fn single_out(driver: &mut Driver, job: Arc<Job>) {
    let site = Site { ledger: Arc::new(MemoryLedger::default()), ..driver.sites[0].clone() };
    driver.clients[0] =
        Client::new(job, site, driver.updates[0].clone(), 1, Rng::insecure_from_seed(9)).unwrap();
}

#[test]
fn other_settings_or_a_downgrade_are_refused_before_any_input() {
    let usual = options(Threat::Curious);
    let stricter = [
        options(Threat::Malicious),
        Options { dropouts: Some(1), ..usual.clone() },
        Options { faulty: Some(3), ..usual.clone() },
        Options { range: Some(100.), ..usual.clone() },
    ];
    for own in stricter {
        let mut driver = seven(Threat::Curious);
        let own = job(driver.job.session().clone(), &own);
        single_out(&mut driver, own);
        driver = driver.until(Round::Shares);
        assert_refuses(&mut driver, 0, Refusal::OtherSettings);
        assert_eq!(driver.finish(&mut |_, _| {}).unwrap().absent, [(0, Absence::OtherSettings)]);
    }
}

/// The server hides the difference, by relaying each message under the header that its reader expects.
#[test]
fn a_client_with_its_own_model_or_instructions_joins_no_sum() {
    let usual = || seven(Threat::Malicious).job.session().clone();
    let renamed = Update::new([("other", Tensor::from(vec![0f32; 4]))]).unwrap();
    for threat in [Threat::Malicious, Threat::HonestKeys] {
        for (what, session, options) in [
            ("nothing", usual(), options(threat)),
            ("model", Session { base: Some(vec![0f32; 4].into()), ..usual() }, options(threat)),
            ("instructions", Session { context: b"learning rate 0".into(), ..usual() }, options(threat)),
            ("layout", Session { layout: renamed.layout(), ..usual() }, options(threat)),
            ("encoding", usual(), Options { range: Some(0.001), ..options(threat) }),
        ] {
            let (mut driver, own) = (seven(threat), job(session, &options));
            if what == "layout" {
                driver.updates[0] = renamed.clone();
            }
            single_out(&mut driver, own.clone());
            let (job, mut released) = (driver.job.clone(), 0);
            while driver.server.round().is_some() {
                driver.inbox[0]
                    .iter_mut()
                    .for_each(|bytes| *bytes = own.envelope(0, &to_client(bytes)).bytes);
                driver.round(&mut |party, answer| {
                    for bytes in answer {
                        *bytes = job.envelope(7, &to_server(bytes)).bytes;
                        let shares =
                            attacker::released(&job, party, bytes).into_iter().flat_map(|(_, all)| all);
                        released += shares.filter(|&(owner, _)| owner == 0 || party == 0).count();
                    }
                });
            }
            let is_in = driver.server.outcome().unwrap().is_ok_and(|sum| sum.included.contains(&0));
            assert_eq!((is_in, released > 0), (what == "nothing", what == "nothing"), "{what}, {threat}");
        }
    }
}

/// Client 1 subtracts its mask with client 0, and adds that with colluder 2, who announces the keys of 0.
/// If the two cancelled, its upload would not depend on those keys.
#[test]
fn a_copied_key_cancels_no_mask() {
    let upload = |seed| {
        let options = Options { threat: Some(Threat::HonestKeys), ..Options::default() };
        let mut driver = Driver::new(3, &options);
        let (site, update) = (
            Site { ledger: Arc::new(MemoryLedger::default()), ..driver.sites[0].clone() },
            driver.updates[0].clone(),
        );
        driver.clients[0] =
            Client::new(driver.job.clone(), site, update, 1, Rng::insecure_from_seed(seed)).unwrap();
        let mut first = Vec::new();
        driver.round(&mut |party, answer| match party {
            0 => first = answer.clone(),
            2 => *answer = first.clone(),
            _ => {}
        });
        uploaded(&driver.until(Round::Upload).step(1).unwrap())
    };
    assert_ne!(upload(1), upload(2));
}

#[test]
fn swapped_or_weak_keys_are_refused() {
    for (threat, key) in [(Threat::Malicious, [9; 32]), (Threat::HonestKeys, [0; 32])] {
        let mut driver = seven(threat).until(Round::Shares);
        let inbox = driver.inbox[0].remove(0);
        let ToClient::Keys { keys, signatures } = to_client(&inbox) else { panic!() };
        let mut keys = slots::decode::<[[u8; 32]; 2]>(keys, 6).unwrap();
        keys[2].as_mut().unwrap()[0] = key;
        driver.set_inbox(0, ToClient::Keys { keys: &slots::encode(keys.into_iter()), signatures });
        assert_refuses(&mut driver, 0, Refusal::BadKeys(3));
    }
}

#[test]
fn a_short_list_is_refused_in_every_mode() {
    let short = Refusal::ShortList { listed: 4, needed: 5 };
    for (threat, round) in [
        (Threat::Malicious, Round::Upload),
        (Threat::Malicious, Round::Consistency),
        (Threat::Curious, Round::Unmask),
    ] {
        let mut driver = seven(threat).until(round);
        driver.unlist(0, &[1, 2, 3]);
        assert_refuses(&mut driver, 0, short.clone());
        driver.unlist(1, &[1]);
        assert_refuses(&mut driver, 1, Refusal::NotListed);
    }
}

#[test]
fn a_list_cannot_be_padded_with_clients_that_add_no_mask() {
    let everyone = Members::from_iter([true; 7]);
    let without_six = |round| {
        let mut driver = seven(Threat::Curious).until(round);
        driver.round(&mut |party, answer| answer.retain(|_| party != 6));
        driver
    };
    let mut driver = without_six(Round::Keys).until(Round::Upload);
    driver.set_inbox(0, ToClient::Sharers { list: everyone.bytes(), sealed: &[] });
    assert_refuses(&mut driver, 0, Refusal::KeysWithheld(6));

    let mut driver = without_six(Round::Shares).until(Round::Unmask);
    driver.set_inbox(0, ToClient::Survivors { list: everyone.bytes(), macs: &[] });
    assert_refuses(&mut driver, 0, Refusal::SurvivorNotSharer);
}

#[test]
fn withheld_ciphertexts_take_no_mask_away() {
    let [mut honest, mut driver] = [(); 2].map(|()| seven(Threat::Malicious).until(Round::Upload));
    driver.set_inbox(0, ToClient::Sharers { list: Members::from_iter([true; 7]).bytes(), sealed: &[] });
    assert_eq!(driver.step(0).unwrap(), honest.step(0).unwrap());
}

#[test]
fn a_client_that_was_shown_fewer_sharers_keeps_its_self_mask() {
    let mut driver = seven(Threat::Malicious).until(Round::Upload);
    driver.unlist(0, &[5, 6]);
    let job = driver.job.clone();
    driver.round(&mut |party, answer| {
        // The server accepts the MACs that this client made, and forges the two that are missing.
        if let (0, ToServer::Uploaded { macs }) = (party, to_server(&answer.last().unwrap().clone())) {
            let macs =
                slots::decode::<[u8; 16]>(macs, 6).unwrap().into_iter().map(|mac| mac.or(Some([0; 16])));
            *answer.last_mut().unwrap() =
                job.envelope(7, &ToServer::Uploaded { macs: &slots::encode(macs) }).bytes;
        }
    });
    assert_eq!(
        driver.finish(&mut |_, _| {}),
        Err(Failure::TooFewShares { owner: 0, shares: 0, needed: 5 }.into())
    );
}

#[test]
fn two_views_about_who_dropped_get_no_quorum() {
    let mut driver = seven(Threat::Malicious).until(Round::Consistency);
    (0..3).for_each(|party| driver.unlist(party, &[6]));
    let sign = |party| match to_server(&driver.step(party).unwrap()[0]) {
        ToServer::Witness(signature) => signature.0,
        other => panic!("{other:?}"),
    };
    let signatures: Vec<_> = (0..7).map(sign).collect();
    // Each half is offered either the signatures on its own view, or all of them.
    for (party, signers) in [(0, 0..3), (1, 0..7), (3, 3..7), (4, 0..7)] {
        let offered = (0..7).map(|signer| signers.contains(&signer).then_some(signatures[signer]));
        driver.set_inbox(party, ToClient::Quorum { signatures: &slots::encode(offered) });
        assert_refuses(&mut driver, party, Refusal::NoQuorum);
    }
}

#[test]
fn a_copy_of_a_client_cannot_be_asked_again() {
    let used = Err(InputError::from(LedgerError::IdUsed { id: "test".into() }).into());
    for round in [Round::Shares, Round::Upload, Round::Consistency, Round::Unmask] {
        let mut driver = seven(Threat::Malicious).until(round);
        let (copy, inbox) = (driver.copy(0), driver.inbox[0].clone());
        driver.step(0).unwrap();
        (driver.clients[0], driver.inbox[0]) = (copy, inbox);
        assert_eq!(driver.step(0), used, "{round}");
    }
    let driver = seven(Threat::Malicious);
    let again =
        Client::new(driver.job.clone(), driver.sites[0].clone(), driver.updates[0].clone(), 1, Rng::system());
    assert_says(again.map(drop), "each id is used once");
}

#[test]
fn a_client_releases_one_share_of_a_neighbour_and_never_the_other() {
    let released = |dropped: &[usize]| {
        let mut driver = seven(Threat::Curious).until(Round::Unmask);
        let inbox = driver.inbox[0].clone();
        driver.unlist(0, dropped);
        driver.inbox[0].extend(inbox);
        let [answer] = &driver.step(0).unwrap()[..] else { panic!("two answers") };
        let ToServer::Unmask { shares, .. } = to_server(answer) else { panic!() };
        slots::decode::<[u8; 20]>(shares, 6).unwrap()
    };
    let (of_survivor, of_dropout) = (released(&[]), released(&[1]));
    assert_ne!(of_survivor[0], of_dropout[0]);
    assert_eq!(of_survivor[1..], of_dropout[1..]);
}

#[test]
fn a_late_upload_stays_hidden_without_its_pair_masks() {
    let zeros = vec![Update::from(vec![0f32; 1000]); 3];
    let mut driver = Driver::with(zeros, &Options::default(), "test", 1).until(Round::Upload);
    let uploads = [0, 1, 2].map(|party| uploaded(&driver.step(party).unwrap()));
    // The pair masks cancel in the sum of all uploads, just as if their keys had been rebuilt.
    let ones: u32 = (0..1000)
        .map(|at| uploads.iter().fold(0u64, |sum, words| sum.wrapping_add(words[at])).count_ones())
        .sum();
    assert!((31_000..33_000).contains(&ones));
}

#[test]
fn a_vector_enters_one_aggregation_only() {
    let mut first = seven(Threat::Malicious);
    assert_eq!(floats(&first.finish(&mut |_, _| {}).unwrap().value), [21.; 4]);
    let mut second = Driver::with(first.updates.clone(), &options(Threat::Malicious), "again", 2);
    let (site, update) = (first.sites[0].clone(), first.updates[0].clone());
    second.clients[0] = Client::new(second.job.clone(), site, update, 1, Rng::insecure_from_seed(3)).unwrap();
    assert_says(second.until(Round::Upload).step(0), "allow_repeat");
}

#[test]
fn a_server_cannot_pick_dropouts_that_cut_the_ring() {
    let options =
        Options { faulty: Some(1), dropouts: Some(50), threat: Some(Threat::Curious), ..Options::default() };
    let mut driver = Driver::new(160, &options).until(Round::Upload);
    let (job, ring) = (driver.job.clone(), driver.job.plan().ring().unwrap());
    assert!(2 * ring.run <= 50, "the cohort must stay large enough");
    let around = |party| job.neighbours(party).collect::<Vec<usize>>();

    // Without its neighbours a client has only its self mask, whose seed it would hand over.
    driver.unlist(0, &around(0));
    assert_refuses(&mut driver, 0, Refusal::RingCut);
    // One colluder left in a run connects nobody, and any client can tell, however far away.
    let far = (1..160).find(|party| !around(0).contains(party)).unwrap();
    let copy = driver.inbox[far].clone();
    let honest_copy = driver.copy(far);
    driver.unlist(far, &around(0)[1..ring.run]);
    assert_refuses(&mut driver, far, Refusal::RingCut);
    (driver.clients[far], driver.inbox[far]) = (honest_copy, copy);

    // The same holds for the survivors.
    driver.round(&mut |_, _| {});
    driver.unlist(far, &around(0)[..ring.run]);
    assert_refuses(&mut driver, far, Refusal::RingCut);
}

#[test]
fn a_ring_covers_the_whole_roster() {
    let session = seven(Threat::Malicious).job.session().clone();
    let plan = Plan::new(Rule::Sum, 5, &session.layout, &Options::default()).unwrap();
    assert_says(Job::new(plan, session), "the roster has 7");
}
