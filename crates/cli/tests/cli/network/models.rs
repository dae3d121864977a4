//! Folders between real processes, and outputs that are refused before anything is spent.

use super::SUM;
use super::sites::Sites;
use crate::folders::{model, save_folder, save_parties};

#[test]
fn each_site_gets_a_folder_like_its_own() {
    for base in ["", "--base base"] {
        let (sites, folders) = (Sites::new(SUM, 3, 1), ["one", "two", "three"]);
        let lab = &sites.lab;
        save_parties(lab);
        save_folder(lab, "base", "model.safetensors", 2, 0.5);
        lab.write("one/tokenizer.json", "this site's own");
        let server =
            sites.spawn("server", lab.command(&format!("{} {base}", sites.serve_args().replace(".npz", ""))));
        let join = |party: usize| {
            sites.join_with(party, |args| {
                args.replace(&format!("p{party}.npz"), folders[party]).replace(".npz", "") + " " + base
            })
        };
        [0, 1, 2].map(join).into_iter().chain([server]).for_each(|site| _ = site.succeeds());
        for (output, input) in ["o0", "o1", "o2"].into_iter().zip(folders) {
            assert_eq!((lab.load(output), lab.listing_of(output)), (model(3.0), lab.listing_of(input)));
        }
        assert_eq!(lab.text("o0/tokenizer.json"), "this site's own");
        let expected =
            if base.is_empty() { vec!["model.safetensors".into()] } else { lab.listing_of("base") };
        assert_eq!((lab.load("server"), lab.listing_of("server")), (model(3.0), expected));
    }
}

#[test]
fn a_site_without_room_spends_nothing() {
    let sites = Sites::new(SUM, 3, 100_000);
    let cramped = |name, args: &str| sites.spawn(name, sites.lab.command_after("ulimit -f 64", args));
    cramped("o0", &sites.join_args(0)).fails(2, &["o0.npz", "no room"]);
    // The server learns the size of the result from the first parties that are enough to start.
    let enough = sites.federation().fewest();
    let (server, parties) = (cramped("server", &sites.serve_args()), sites.join(0..enough));
    server.fails(2, &["server.npz", "no room"]);
    parties.into_iter().for_each(|party| _ = party.fails(3, &["cannot write the result"]));
    // The same updates can still enter the aggregation of the same id.
    sites.expect(sites.serve("").into_iter().chain(sites.join(0..3)), 1.0);
}
