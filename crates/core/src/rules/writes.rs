//! From an effect to the files that it writes.

use super::changes::{Changes, add_word};
use super::check::CallCheck;
use crate::programs::Effect;
use crate::rules::{archives, copies};

pub(super) fn changes_of(check: &CallCheck, effect: &Effect) -> Changes {
    let mut changes = Changes::default();
    match effect {
        Effect::Write(write) => add_word(
            check,
            &mut changes,
            &write.path,
            write.how,
            write.content.as_ref(),
        ),
        Effect::Transfer(transfer) => copies::copies(check, &mut changes, transfer),
        Effect::Unpack(unpacking) => archives::unpack(check, &mut changes, unpacking),
        _ => {}
    }
    changes
}
