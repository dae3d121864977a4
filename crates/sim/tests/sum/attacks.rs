//! A server that tries to get at one client's update.

use std::sync::Arc;

use hushsum::sum::message::{Members, ToClient, ToServer, slots};
use hushsum::sum::{Absence, Client, Failure, Job, Plan, Refusal, Round, Site};
use hushsum::{
    InputError, LedgerError, Machine, MemoryLedger, Options, Rng, Rule, Session, Tensor, Threat, Update,
};

use crate::desk::{Desk, job, said, told, uploaded};
use crate::{assert_says, floats, snoop};

/// Seven clients, of which five make a cohort and a quorum.
fn seven(threat: Threat) -> Desk {
    Desk::new(7, &options(threat))
}

fn options(threat: Threat) -> Options {
    Options { threat: Some(threat), dropouts: Some(2), ..Options::default() }
}

#[track_caller]
fn assert_refuses(desk: &mut Desk, party: usize, refusal: Refusal) {
    assert_eq!(desk.ask(party), Err(refusal.into()));
}

/// Gives client 0 a job of its own.
fn single_out(desk: &mut Desk, job: Arc<Job>) {
    let site = Site { ledger: Arc::new(MemoryLedger::default()), ..desk.sites[0].clone() };
    desk.clients[0] = Client::new(job, site, desk.updates[0].clone(), 1, Rng::insecure_from_seed(9)).unwrap();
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
        let mut desk = seven(Threat::Curious);
        let own = job(desk.job.session().clone(), &own);
        single_out(&mut desk, own);
        desk = desk.until(Round::Shares);
        assert_refuses(&mut desk, 0, Refusal::OtherSettings);
        assert_eq!(desk.finish(&mut |_, _| {}).unwrap().absent, [(0, Absence::OtherSettings)]);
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
            let (mut desk, own) = (seven(threat), job(session, &options));
            if what == "layout" {
                desk.updates[0] = renamed.clone();
            }
            single_out(&mut desk, own.clone());
            let (job, mut released) = (desk.job.clone(), 0);
            while desk.server.round().is_some() {
                desk.mail[0].iter_mut().for_each(|bytes| *bytes = own.envelope(0, &told(bytes)).bytes);
                desk.round(&mut |party, answer| {
                    for bytes in answer {
                        *bytes = job.envelope(7, &said(bytes)).bytes;
                        let shares = snoop::released(&job, party, bytes).into_iter().flat_map(|(_, all)| all);
                        released += shares.filter(|&(owner, _)| owner == 0 || party == 0).count();
                    }
                });
            }
            let is_in = desk.server.outcome().unwrap().is_ok_and(|sum| sum.included.contains(&0));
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
        let mut desk = Desk::new(3, &options);
        let (site, update) = (
            Site { ledger: Arc::new(MemoryLedger::default()), ..desk.sites[0].clone() },
            desk.updates[0].clone(),
        );
        desk.clients[0] =
            Client::new(desk.job.clone(), site, update, 1, Rng::insecure_from_seed(seed)).unwrap();
        let mut first = Vec::new();
        desk.round(&mut |party, answer| match party {
            0 => first = answer.clone(),
            2 => *answer = first.clone(),
            _ => {}
        });
        uploaded(&desk.until(Round::Upload).ask(1).unwrap())
    };
    assert_ne!(upload(1), upload(2));
}

#[test]
fn swapped_or_weak_keys_are_refused() {
    for (threat, key) in [(Threat::Malicious, [9; 32]), (Threat::HonestKeys, [0; 32])] {
        let mut desk = seven(threat).until(Round::Shares);
        let mail = desk.mail[0].remove(0);
        let ToClient::Keys { keys, signatures } = told(&mail) else { panic!() };
        let mut keys = slots::decode::<[[u8; 32]; 2]>(keys, 6).unwrap();
        keys[2].as_mut().unwrap()[0] = key;
        desk.tell(0, ToClient::Keys { keys: &slots::encode(keys.into_iter()), signatures });
        assert_refuses(&mut desk, 0, Refusal::BadKeys(3));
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
        let mut desk = seven(threat).until(round);
        desk.strike(0, &[1, 2, 3]);
        assert_refuses(&mut desk, 0, short.clone());
        desk.strike(1, &[1]);
        assert_refuses(&mut desk, 1, Refusal::NotListed);
    }
}

#[test]
fn a_list_cannot_be_padded_with_clients_that_add_no_mask() {
    let everyone = Members::from_iter([true; 7]);
    let without_six = |round| {
        let mut desk = seven(Threat::Curious).until(round);
        desk.round(&mut |party, answer| answer.retain(|_| party != 6));
        desk
    };
    let mut desk = without_six(Round::Keys).until(Round::Upload);
    desk.tell(0, ToClient::Sharers { list: everyone.bytes(), sealed: &[] });
    assert_refuses(&mut desk, 0, Refusal::KeysWithheld(6));

    let mut desk = without_six(Round::Shares).until(Round::Unmask);
    desk.tell(0, ToClient::Survivors { list: everyone.bytes(), macs: &[] });
    assert_refuses(&mut desk, 0, Refusal::SurvivorNotSharer);
}

#[test]
fn withheld_ciphertexts_take_no_mask_away() {
    let [mut honest, mut desk] = [(); 2].map(|()| seven(Threat::Malicious).until(Round::Upload));
    desk.tell(0, ToClient::Sharers { list: Members::from_iter([true; 7]).bytes(), sealed: &[] });
    assert_eq!(desk.ask(0).unwrap(), honest.ask(0).unwrap());
}

#[test]
fn a_client_that_was_shown_fewer_sharers_keeps_its_self_mask() {
    let mut desk = seven(Threat::Malicious).until(Round::Upload);
    desk.strike(0, &[5, 6]);
    let job = desk.job.clone();
    desk.round(&mut |party, answer| {
        // The server accepts the MACs that this client made, and forges the two that are missing.
        if let (0, ToServer::Uploaded { macs }) = (party, said(&answer.last().unwrap().clone())) {
            let macs =
                slots::decode::<[u8; 16]>(macs, 6).unwrap().into_iter().map(|mac| mac.or(Some([0; 16])));
            *answer.last_mut().unwrap() =
                job.envelope(7, &ToServer::Uploaded { macs: &slots::encode(macs) }).bytes;
        }
    });
    assert_eq!(
        desk.finish(&mut |_, _| {}),
        Err(Failure::TooFewShares { owner: 0, shares: 0, needed: 5 }.into())
    );
}

#[test]
fn two_stories_about_who_dropped_get_no_quorum() {
    let mut desk = seven(Threat::Malicious).until(Round::Consistency);
    (0..3).for_each(|party| desk.strike(party, &[6]));
    let sign = |party| match said(&desk.ask(party).unwrap()[0]) {
        ToServer::Witness(signature) => signature.0,
        other => panic!("{other:?}"),
    };
    let signatures: Vec<_> = (0..7).map(sign).collect();
    // Each half is offered either the signatures on its own story, or all of them.
    for (party, signers) in [(0, 0..3), (1, 0..7), (3, 3..7), (4, 0..7)] {
        let offered = (0..7).map(|signer| signers.contains(&signer).then_some(signatures[signer]));
        desk.tell(party, ToClient::Quorum { signatures: &slots::encode(offered) });
        assert_refuses(&mut desk, party, Refusal::NoQuorum);
    }
}

#[test]
fn a_copy_of_a_client_cannot_be_asked_again() {
    let used = Err(InputError::from(LedgerError::IdUsed { id: "test".into() }).into());
    for round in [Round::Shares, Round::Upload, Round::Consistency, Round::Unmask] {
        let mut desk = seven(Threat::Malicious).until(round);
        let (copy, mail) = (desk.copy(0), desk.mail[0].clone());
        desk.ask(0).unwrap();
        (desk.clients[0], desk.mail[0]) = (copy, mail);
        assert_eq!(desk.ask(0), used, "{round}");
    }
    let desk = seven(Threat::Malicious);
    let again =
        Client::new(desk.job.clone(), desk.sites[0].clone(), desk.updates[0].clone(), 1, Rng::system());
    assert_says(again.map(drop), "each id is used once");
}

#[test]
fn a_client_releases_one_share_of_a_neighbour_and_never_the_other() {
    let released = |dropped: &[usize]| {
        let mut desk = seven(Threat::Curious).until(Round::Unmask);
        let mail = desk.mail[0].clone();
        desk.strike(0, dropped);
        desk.mail[0].extend(mail);
        let [answer] = &desk.ask(0).unwrap()[..] else { panic!("two answers") };
        let ToServer::Unmask { shares, .. } = said(answer) else { panic!() };
        slots::decode::<[u8; 20]>(shares, 6).unwrap()
    };
    let (of_survivor, of_dropout) = (released(&[]), released(&[1]));
    assert_ne!(of_survivor[0], of_dropout[0]);
    assert_eq!(of_survivor[1..], of_dropout[1..]);
}

#[test]
fn a_late_upload_stays_hidden_without_its_pair_masks() {
    let zeros = vec![Update::from(vec![0f32; 1000]); 3];
    let mut desk = Desk::with(zeros, &Options::default(), "test", 1).until(Round::Upload);
    let uploads = [0, 1, 2].map(|party| uploaded(&desk.ask(party).unwrap()));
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
    let mut second = Desk::with(first.updates.clone(), &options(Threat::Malicious), "again", 2);
    let (site, update) = (first.sites[0].clone(), first.updates[0].clone());
    second.clients[0] = Client::new(second.job.clone(), site, update, 1, Rng::insecure_from_seed(3)).unwrap();
    assert_says(second.until(Round::Upload).ask(0), "allow_repeat");
}

#[test]
fn a_server_cannot_pick_dropouts_that_cut_the_ring() {
    let options =
        Options { faulty: Some(1), dropouts: Some(50), threat: Some(Threat::Curious), ..Options::default() };
    let mut desk = Desk::new(160, &options).until(Round::Upload);
    let (job, ring) = (desk.job.clone(), desk.job.plan().ring().unwrap());
    assert!(2 * ring.run <= 50, "the cohort must stay large enough");
    let around = |party| job.neighbours(party).collect::<Vec<usize>>();

    // Without its neighbours a client has only its self mask, whose seed it would hand over.
    desk.strike(0, &around(0));
    assert_refuses(&mut desk, 0, Refusal::RingCut);
    // One colluder left in a run connects nobody, and any client can tell, however far away.
    let far = (1..160).find(|party| !around(0).contains(party)).unwrap();
    let copy = desk.mail[far].clone();
    let honest_copy = desk.copy(far);
    desk.strike(far, &around(0)[1..ring.run]);
    assert_refuses(&mut desk, far, Refusal::RingCut);
    (desk.clients[far], desk.mail[far]) = (honest_copy, copy);

    // The same holds for the survivors.
    desk.round(&mut |_, _| {});
    desk.strike(far, &around(0)[..ring.run]);
    assert_refuses(&mut desk, far, Refusal::RingCut);
}

#[test]
fn a_ring_covers_the_whole_roster() {
    let session = seven(Threat::Malicious).job.session().clone();
    let plan = Plan::new(Rule::Sum, 5, &session.layout, &Options::default()).unwrap();
    assert_says(Job::new(plan, session), "the roster has 7");
}
