//! The demo's three outcomes.

use crate::lab::*;

#[test]
fn the_mean_survives_dropouts_and_only_the_median_survives_poison() {
    let printed = Lab::new().run("demo");
    let last_round = printed.lines().rfind(|line| line.trim_start().starts_with("round ")).unwrap();
    let percents = last_round.split(' ').filter_map(|word| word.strip_suffix('%')?.parse().ok());
    let [dropouts, poisoned, median]: [u32; 3] = percents.collect::<Vec<_>>().try_into().unwrap();
    assert!(dropouts >= 88 && poisoned <= 20 && median >= 85, "{printed}");
    assert!(printed.contains("Alpaydin"));
}
