//! Edits, and the rules by which they turn one entry's holdings into new ones.

use serde::{Deserialize, Serialize};

use super::codec::{Damaged, decode_all, encode};
use super::counts::CommandCounts;
use super::holding::{Action, Expiries, Holding, PerAction};

/// One step in changing how a source holds one entry.
///
/// Feeds and Kafka keys state all that they hold, with `Hold` and `Release`. Commands add to what
/// is there, with `Add`, `Replace` and `Remove`, and have no Kafka key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Edit<'a> {
    /// Takes the place of all that the same holder had.
    Hold(#[serde(borrow)] Holding<'a>),
    /// Drops all that this holder had.
    Release(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Drops every holding that has expired by this time.
    Expire(u64),
    /// Leaves the other actions alone, and keeps the later expiry of its own.
    Add(#[serde(borrow)] Holding<'a>),
    /// Sets exactly these terms, and drops any other block or allow. It never lifts trust.
    Replace(#[serde(borrow)] Holding<'a>),
    /// Withdraws one holding that is live at the time `now`.
    Remove { removal: Removal, now: u64 },
}

/// Which of a source's holdings a command withdraws.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removal {
    /// The block or, if the source holds none, the allow.
    #[default]
    BlockElseAllow,
    Allow,
    Trust,
}

impl Removal {
    /// The actions to look for, of which the first that is held is withdrawn.
    pub fn actions(self) -> &'static [Action] {
        match self {
            Self::BlockElseAllow => &[Action::Block, Action::Allow],
            Self::Allow => &[Action::Allow],
            Self::Trust => &[Action::Trust],
        }
    }
}

impl<'a> Edit<'a> {
    #[inline]
    fn holder(&self) -> &'a [u8] {
        match self {
            Self::Hold(holding) => holding.holder,
            Self::Release(holder) => holder,
            _ => Holding::NO_KEY,
        }
    }
}

/// What a source's holdings of one entry came to before some edits, and come to after them.
pub struct Transition {
    pub before: Expiries,
    pub after: Expiries,
}

/// Applies one entry's edits, in their order, to its encoded holdings `old`, and encodes the
/// outcome in `new`.
#[inline]
pub fn apply_edits(
    edits: &mut [Edit<'_>],
    old: &[u8],
    new: &mut Vec<u8>,
    counts: &mut CommandCounts,
) -> Result<Transition, Damaged> {
    // Any number of Kafka keys may name one entry, so holders are sorted and not searched for.
    // The sort is stable, which keeps each holder's edits in their order.
    edits.sort_by_key(Edit::holder);
    let is_edited = |holder| edits.binary_search_by_key(&holder, Edit::holder).is_ok();
    let mut cutoff = 0;
    for edit in &*edits {
        if let Edit::Expire(now) = edit {
            cutoff = *now;
        }
    }

    let mut before = Expiries::default();
    let mut after = Expiries::default();
    let mut keep = |holding: &Holding<'_>| {
        encode(holding, new);
        after.include(holding);
    };

    let mut held = Held::default();
    for holding in decode_all::<Holding<'_>>(old) {
        let holding = holding?;
        before.include(&holding);
        if !holding.is_live(cutoff) {
            continue;
        }
        if !is_edited(holding.holder) {
            keep(&holding);
        } else if holding.holder == Holding::NO_KEY {
            held.0[holding.action] = Some(holding);
        }
    }
    // The empty holder sorts first, so it finds its old holdings in `held`. A Kafka key needs none
    // of its own, because each of its edits replaces them.
    for holder_edits in edits.chunk_by(|a, b| a.holder() == b.holder()) {
        for edit in holder_edits {
            held.apply(edit, counts);
        }
        for &action in &Action::ALL {
            if let Some(holding) = &held.0[action] {
                keep(holding);
            }
        }
    }
    Ok(Transition { before, after })
}

/// What one holder has of one entry.
#[derive(Default)]
struct Held<'a>(PerAction<Option<Holding<'a>>>);

impl<'a> Held<'a> {
    #[inline]
    fn apply(&mut self, edit: &Edit<'a>, counts: &mut CommandCounts) {
        match *edit {
            Edit::Hold(holding) => {
                *self = Self::default();
                self.0[holding.action] = Some(holding);
            }
            Edit::Release(_) => *self = Self::default(),
            Edit::Expire(_) => {}
            Edit::Add(holding) => match &self.0[holding.action] {
                Some(old) if old.end() > holding.end() => counts.outlasted += 1,
                _ => self.set(holding, counts),
            },
            Edit::Replace(holding) => {
                for other in [Action::Block, Action::Allow] {
                    if other != holding.action && self.0[other].take().is_some() {
                        counts.displaced[other] += 1;
                    }
                }
                self.set(holding, counts);
            }
            Edit::Remove { removal, now } => self.remove(removal, now, counts),
        }
    }

    #[inline]
    fn set(&mut self, holding: Holding<'a>, counts: &mut CommandCounts) {
        if self.0[holding.action].replace(holding).is_some() {
            counts.renewed += 1;
        }
    }

    fn remove(&mut self, removal: Removal, now: u64, counts: &mut CommandCounts) {
        let mut withdrawn = None;
        for &action in removal.actions() {
            // An expired holding goes too, but does not count: the outcome must not depend on
            // whether it has been swept yet.
            let taken = self.0[action].take();
            if taken.is_some_and(|holding| holding.is_live(now)) {
                withdrawn = Some(action);
                break;
            }
        }
        match withdrawn {
            Some(action) => counts.withdrawn[action] += 1,
            None => counts.absent += 1,
        }
        for action in Action::ALL {
            if self.0[action].is_some_and(|holding| holding.is_live(now)) {
                counts.remaining[action] += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Allow, Block, Trust};
    use super::*;

    const NOW: u64 = 100;

    fn own(action: Action, expires: Option<u64>) -> Holding<'static> {
        keyed(Holding::NO_KEY, action, expires)
    }

    fn keyed(holder: &'static [u8], action: Action, expires: Option<u64>) -> Holding<'static> {
        Holding {
            holder,
            action,
            expires,
            reason: "",
        }
    }

    fn remove(removal: Removal) -> Edit<'static> {
        Edit::Remove { removal, now: NOW }
    }

    #[track_caller]
    fn assert_edits(old: &[Holding<'_>], edits: &[Edit<'_>], expected: &[Holding<'_>]) {
        let mut encoded = Vec::new();
        for holding in old {
            encode(holding, &mut encoded);
        }
        let mut new = Vec::new();
        let mut counts = CommandCounts::default();
        apply_edits(&mut edits.to_vec(), &encoded, &mut new, &mut counts).unwrap();
        let found: Vec<Holding<'_>> = decode_all(&new).map(Result::unwrap).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn an_addition_never_shortens_and_never_touches_another_action() {
        let forever = own(Block, None);
        let brief = own(Block, Some(NOW + 2));
        let allow = own(Allow, None);
        assert_edits(&[forever], &[Edit::Add(brief)], &[forever]);
        assert_edits(&[brief], &[Edit::Add(forever)], &[forever]);
        assert_edits(&[allow], &[Edit::Add(brief)], &[brief, allow]);
    }

    #[test]
    fn a_replacement_drops_all_but_trust() {
        let brief = own(Block, Some(NOW + 2));
        let all = Action::ALL.map(|action| own(action, None));
        assert_edits(&all, &[Edit::Replace(brief)], &[brief, own(Trust, None)]);
    }

    #[test]
    fn a_removal_withdraws_one_live_holding() {
        let [block, allow, trust] = Action::ALL.map(|action| own(action, None));
        let all = [block, allow, trust];
        let plain = remove(Removal::BlockElseAllow);
        assert_edits(&all, &[plain], &[allow, trust]);
        assert_edits(&all, &[plain, plain, plain], &[trust]);
        assert_edits(&all, &[remove(Removal::Allow)], &[block, trust]);
        assert_edits(&all, &[remove(Removal::Trust)], &[block, allow]);
        assert_edits(&[own(Block, Some(NOW)), allow], &[plain], &[]);
    }

    #[test]
    fn each_kafka_key_keeps_its_last_holding_alone() {
        let other = keyed(b"other", Block, None);
        let last = keyed(b"key", Block, Some(NOW));
        assert_edits(
            &[keyed(b"key", Trust, None), other, own(Allow, None)],
            &[
                Edit::Hold(keyed(b"key", Allow, None)),
                Edit::Hold(keyed(b"gone", Block, None)),
                Edit::Hold(own(Block, Some(NOW))),
                Edit::Release(b"gone"),
                Edit::Hold(last),
            ],
            &[other, own(Block, Some(NOW)), last],
        );
    }

    #[test]
    fn expiry_drops_only_what_has_run_out() {
        let allow = own(Allow, Some(NOW + 1));
        let old = [own(Block, Some(NOW)), allow, keyed(b"key", Block, Some(1))];
        assert_edits(&old, &[Edit::Expire(NOW)], &[allow]);
    }
}
