//! The programs by name, in a hash table that the compiler fills: a hook's time is mostly its start.

use super::{FAMILIES, Program};
use crate::words::among;

const SLOTS: usize = 2048;
/// Each slot has a family, counted from 1, and a place in it.
static TABLE: [(u8, u8); SLOTS] = table();

const fn hashed(hash: usize, byte: u8) -> usize {
    (hash * 167 + byte as usize) % SLOTS
}

const fn table() -> [(u8, u8); SLOTS] {
    let mut table = [(0, 0); SLOTS];
    let mut family = 0;
    let mut place = 0;
    while family < FAMILIES.len() {
        let names = FAMILIES[family][place].names.as_bytes();
        let mut at = 0;
        let mut slot = 0;
        while at <= names.len() {
            if at < names.len() && names[at] != b' ' {
                slot = hashed(slot, names[at]);
            } else {
                while table[slot].0 != 0 {
                    slot = (slot + 1) % SLOTS;
                }
                table[slot] = (family as u8 + 1, place as u8);
                slot = 0;
            }
            at += 1;
        }
        (family, place) = if place + 1 < FAMILIES[family].len() {
            (family, place + 1)
        } else {
            (family + 1, 0)
        };
    }
    table
}

pub fn find(name: &str) -> Option<&'static Program> {
    let slots = (name.bytes().fold(0, hashed)..)
        .map(|slot| TABLE[slot % SLOTS])
        .take_while(|(family, _)| *family != 0);
    slots
        .map(|(family, place)| &FAMILIES[usize::from(family) - 1][usize::from(place)])
        .find(|program| among(name, program.names))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_name_leads_to_its_one_entry() {
        for program in crate::programs::all() {
            for name in program.names.split(' ') {
                assert_eq!(
                    super::find(name).map(|found| found.names),
                    Some(program.names),
                    "{name}"
                );
            }
        }
        assert!(super::find("").is_none() && super::find("r m").is_none());
    }
}
