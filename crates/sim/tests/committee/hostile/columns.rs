//! The cheaters hold their own columns of an honest dealing, and no other.

use std::collections::BTreeSet;

use hushsum::committee::internals::round::*;
use hushsum::committee::internals::{Accuse, Answer, CommitteeId, Evidence, Kind};
use hushsum::crypto::ExchangeKey;
use hushsum::wire;
use hushsum_math::Field;

use super::audit::Audit;
use crate::tap::Sent;

impl<K: Field> Audit<'_, K> {
    /// The honest dealers' answers to honest accusers.
    pub fn resent(&self) -> impl Iterator<Item = (&Sent, Answer)> {
        self.honest(Kind::Round(ANSWER)).flat_map(move |sent| {
            let members = crate::fixture::members(self.job, sent.committee);
            let answers =
                sent.messages.iter().filter_map(|message| wire::decode::<Vec<Answer>>(&message.body));
            let answers =
                answers.flatten().filter(move |answer| self.is_honest(members[answer.accusation.accuser]));
            answers.map(move |answer| (sent, answer))
        })
    }

    /// Another column could grow from a cheater's seed, or be read from the answers to an accusation. Any
    /// answer may pass through a cheater, and one readable piece counts as the whole column.
    pub fn check_columns(&self) {
        let mut salts = BTreeSet::new();
        for (.., salt) in self.honest(Kind::Round(DEAL)).flat_map(|sent| sent.columns(self.job, self.field)) {
            assert!(salts.insert(salt), "one seed serves two columns");
        }

        let accusations = self.announced::<Accuse>(ACCUSE).flat_map(|(_, accuse)| accuse.accusations);
        let mut secret_keys: BTreeSet<_> = accusations.map(|accusation| accusation.key).collect();
        for evidence in self.announced::<Vec<Evidence>>(CONVICT).flat_map(|(_, items)| items) {
            if let Evidence::BadAnswers { key, .. } = evidence {
                secret_keys.remove(&ExchangeKey::from_secret(&key).public());
            }
        }
        for (sent, Answer { accusation, asker, piece, .. }) in self.resent() {
            let (dealer, seat) = (sent.party, accusation.accuser);
            assert!(
                secret_keys.contains(&accusation.key),
                "cheaters can open the column of {dealer:?} for {seat:?}"
            );
            let dealt =
                self.dealings(dealer, sent.committee, sent.pass).flat_map(|dealing| &dealing.messages);
            for message in dealt.filter(|message| message.seat == seat.0) {
                let plain = self.job.code(CommitteeId(sent.committee)).spread(&message.body, [asker.0]);
                assert!(
                    !piece.starts_with(bytemuck::cast_slice(&plain[..2])),
                    "{dealer} answered in the clear"
                );
            }
        }
    }
}
