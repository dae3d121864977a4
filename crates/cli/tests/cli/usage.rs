//! Command lines that make no sense, or ask too much.

use crate::lab::*;

#[test]
fn incomplete_or_conflicting_arguments_are_refused() {
    let lab = Lab::new();
    let files = lab.save_all("npy", &holding(&[0.5; 4]));
    lab.refuses("", &["simulate", "plan", "demo"]);
    lab.refuses("simulate mean", &["<FILE>"]);
    lab.refuses(&format!("simulate mean {files}"), &["--output"]);
    lab.refuses(&format!("simulate mean {files} -o out.npy --parties 4 --dim 1"), &["cannot be used with"]);
    lab.refuses("simulate mean --parties 4", &["--dim"]);
    lab.refuses("plan mean --parties 4", &["--dim"]);
}

#[test]
fn mistaken_rules_and_options_get_a_pointer() {
    for verb in ["simulate", "plan"] {
        let refuses = |args, words| Lab::new().refuses(&format!("{verb} {args} --parties 5 --dim 1"), words);
        refuses("FedAvg", &["calls this rule mean"]);
        refuses("mode", &["sum, mean, median, quantile, sign, bounded-mean"]);
        refuses("median --dropouts 1", &["--dropouts", "--faulty"]);
        refuses("median --q 0.9", &["--q", "quantile"]);
        refuses("quantile", &["--q"]);
        refuses("mean --bits 8", &["--range"]);
        refuses("mean --on-exit fail", &["--on-exit", "committee"]);
        refuses("mean --engine bgw", &["--engine"]);
        refuses("mean --faulty -1", &["--faulty", "whole number"]);
        refuses("mean --seed 42", &["roster", "beacon"]);
    }
    let refuses = |args, words| Lab::new().refuses(&format!("simulate {args} --parties 5 --dim 1"), words);
    refuses("mean --weights 1,2", &["each of the 5 parties"]);
    refuses("mean --weights -1,1,1,1,1", &["whole number"]);
    refuses("mean --weights 0.5,1,1,1,1", &["whole number"]);
    refuses("mean --weights 0,0,0,0,0", &["weight"]);
    refuses("median --weights 1,1,1,1,1", &["one vote"]);
}

#[test]
fn too_few_parties_are_refused() {
    for (rule, parties) in [("mean", 0), ("mean", 1), ("median", 0), ("median", 3)] {
        Lab::new().refuses(&format!("simulate {rule} --parties {parties} --dim 1"), &["parties"]);
    }
}

#[test]
fn absurd_sizes_are_refused_with_the_limit() {
    for rule in ["mean", "median"] {
        for size in [
            "--parties 5 --dim 1e15",
            "--parties 1e12 --dim 1",
            "--parties 100 --dim 1e12",
            "--parties 1e6 --dim 1e7",
        ] {
            Lab::new().refuses(&format!("simulate {rule} {size}"), &["limit"]);
        }
    }
    Lab::new().refuses("plan mean --parties 5 --dim 1e30", &["too large"]);
}
