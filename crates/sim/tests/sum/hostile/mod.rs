//! Seeded schedules of a sum: an honest server on a bad network, and a server that is the bad network.

mod audit;
mod equivocation;
mod fixture;
mod network;

use crate::common::sweep::sweep;

#[test]
fn a_timely_network_gives_the_sum_of_all_honest_clients() {
    sweep(network::timely, 0..100, &["ring", "cheater left out", "mask key rebuilt"]);
}

#[test]
fn a_hostile_network_gives_a_whole_sum_or_none() {
    sweep(network::hostile, 0..150, &["sum", "no sum", "honest client left out", "mask key rebuilt"]);
}

#[test]
fn a_server_with_many_views_gets_one_whole_sum_at_most() {
    let paths = ["sum", "two views signed", "no quorum", "copy refused", "short list", "share kept back"];
    sweep(equivocation::schedule, 0..300, &paths);
}

#[test]
#[ignore = "takes minutes"]
fn many_schedules() {
    sweep(network::timely, 0..5_000, &[]);
    sweep(network::hostile, 0..10_000, &[]);
    sweep(equivocation::schedule, 0..15_000, &[]);
}
