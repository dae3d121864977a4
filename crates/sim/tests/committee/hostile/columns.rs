//! The cheaters hold their own columns of an honest dealing, and no other.

use std::collections::BTreeSet;

use hushsum::committee::complaint::{Answer, Evidence};
use hushsum::committee::message::round::*;
use hushsum::committee::message::{Accuse, Kind};
use hushsum::crypto::ExchangeKey;
use hushsum::wire;

use super::audit::Audit;
use crate::tap::Said;

impl Audit<'_> {
    /// The honest dealers' answers to honest accusers.
    pub fn resent(&self) -> impl Iterator<Item = (&Said, Answer)> {
        self.honest(Kind::Round(ANSWER)).flat_map(move |said| {
            let members = &self.job.committee(said.committee).members;
            let answers = said.letters.iter().filter_map(|letter| wire::decode::<Vec<Answer>>(&letter.body));
            let answers =
                answers.flatten().filter(|answer| self.is_honest(members[answer.accusation.accuser]));
            answers.map(move |answer| (said, answer))
        })
    }

    /// Another column could grow from a cheater's seed, or be read from the answers to an accusation. Any
    /// answer may pass through a cheater, and one readable piece counts as the whole column.
    pub fn check_columns(&self) {
        let mut salts = BTreeSet::new();
        for (.., salt) in self.honest(Kind::Round(DEAL)).flat_map(|said| said.columns(self.job)) {
            assert!(salts.insert(salt), "one seed serves two columns");
        }

        let accusations = self.announced::<Accuse>(ACCUSE).flat_map(|(_, accuse)| accuse.accusations);
        let mut secret_keys: BTreeSet<_> = accusations.map(|accusation| accusation.key).collect();
        for evidence in self.announced::<Vec<Evidence>>(CONVICT).flat_map(|(_, items)| items) {
            if let Evidence::BadAnswers { key, .. } = evidence {
                secret_keys.remove(&ExchangeKey::from_secret(&key).public());
            }
        }
        for (said, Answer { accusation, asker, piece, .. }) in self.resent() {
            let (dealer, seat) = (said.party, accusation.accuser);
            assert!(
                secret_keys.contains(&accusation.key),
                "cheaters can open {dealer}'s column for seat {seat}"
            );
            let dealt = self.dealings(dealer, said.committee, said.pass).flat_map(|dealing| &dealing.letters);
            for letter in dealt.filter(|letter| letter.seat == seat) {
                let plain = self.job.code(said.committee).spread(&letter.body, [asker]);
                assert!(
                    !piece.starts_with(bytemuck::cast_slice(&plain[..2])),
                    "{dealer} answered in the clear"
                );
            }
        }
    }
}
