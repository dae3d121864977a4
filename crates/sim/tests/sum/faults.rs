//! The simulator's dropouts and cheats.

use hushsum::{Error, Inputs, Options, Rule, Threat};
use hushsum_sim::sum::Cheat;
use hushsum_sim::{Report, Scenario, generate, simulate};
use strum::VariantArray;

use crate::{assert_says, scenario, sparse};

fn simulate_faults(
    parties: usize,
    options: &Options,
    cheat: Option<Cheat>,
    cheaters: &[usize],
    drop: &[usize],
) -> Result<Report, Error> {
    let (cheat, cheaters, drop) = (cheat.map(|cheat| cheat.to_string()), cheaters.into(), drop.into());
    let scenario = Scenario { cheat, cheaters, drop, ..scenario(Rule::Mean, options) };
    let report = simulate(&scenario, Inputs::new(&generate(parties, 50, 4)))?.report;
    assert!(report.max_error < 1e-7);
    Ok(report)
}

#[test]
fn the_sum_is_that_of_those_who_uploaded() {
    use Cheat::*;
    for (parties, options) in [(7, Options { faulty: Some(1), ..Options::default() }), (40, sparse())] {
        for &threat in Threat::VARIANTS {
            for &cheat in Cheat::VARIANTS.iter().filter(|cheat| ![BadUpload, LyingServer].contains(cheat)) {
                let skipped = match threat {
                    Threat::Curious => [FalseDropout, BadShares].contains(&cheat),
                    Threat::HonestKeys => parties > 7,
                    Threat::Malicious => false,
                };
                if skipped {
                    continue;
                }
                let options = Options { threat: Some(threat), ..options.clone() };
                let report = simulate_faults(parties, &options, Some(cheat), &[0], &[4]).unwrap();
                let counts = [DropAfterUpload, DropBeforeUnmask, BadDealing, BadShares].contains(&cheat);
                let expected: Vec<usize> =
                    (usize::from(!counts)..parties).filter(|&party| party != 4).collect();
                assert_eq!(report.included, expected, "{cheat} under a {threat} server");
            }
        }
    }
}

#[test]
fn cheats_pick_their_own_cheaters() {
    let options = Options::default();
    assert_eq!(simulate_faults(31, &options, Some(Cheat::Mixed), &[], &[]).unwrap().included.len(), 31 - 6);
    assert_eq!(
        simulate_faults(5, &options, Some(Cheat::FalseDropout), &[], &[]).unwrap().included,
        [0, 1, 2, 3]
    );
    assert_says(simulate_faults(9, &options, Some(Cheat::LyingServer), &[], &[]), "witnesses signed");
    assert_says(simulate_faults(5, &options, Some(Cheat::BadUpload), &[], &[]), "did not cancel");
}

#[test]
fn too_many_dropouts_fail_cleanly() {
    let options = Options::default();
    assert_says(
        simulate_faults(5, &options, None, &[], &[0, 1]),
        "only 3 of 5 clients stayed through the upload round, and 4",
    );
    assert_says(
        simulate_faults(5, &options, Some(Cheat::Silent), &[0, 1], &[]),
        "only 3 of 5 clients stayed through the keys",
    );
    assert_says(
        simulate_faults(5, &options, Some(Cheat::DropBeforeUnmask), &[2, 3], &[]),
        "client 2's masks",
    );
}

#[test]
fn a_wrong_share_never_gives_a_wrong_sum() {
    let curious = Options { threat: Some(Threat::Curious), ..Options::default() };
    let outcome = simulate_faults(7, &curious, Some(Cheat::BadShares), &[0], &[4]);
    assert!(matches!(&outcome, Err(Error::Aggregation(error)) if error.named().is_empty()), "4 is honest");
    assert_says(outcome, "client 4's masks cannot be removed");
}
