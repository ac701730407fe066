//! Memory that a listener shares with its keeper, so that a call outlives the listener that received it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use nix::libc::{seccomp_data, seccomp_notif};

/// A call's id (zero for none), thread, ABI and number, and its six arguments.
type Numbers = [AtomicU64; 10];

pub struct Slot(&'static Numbers);

pub fn shared(count: usize) -> nix::Result<&'static [Slot]> {
    let numbers =
        super::kernel::shared_numbers(count * size_of::<Numbers>() / size_of::<AtomicU64>())?;
    Ok(numbers
        .as_chunks()
        .0
        .iter()
        .map(Slot)
        .collect::<Vec<_>>()
        .leak())
}

impl Slot {
    pub fn id(&self) -> u64 {
        self.0[0].load(SeqCst)
    }

    /// The id goes in last, so a call that is half written is never taken for one that waits.
    pub fn fill(&self, call: &seccomp_notif) {
        let head = [
            call.id,
            call.pid.into(),
            call.data.arch.into(),
            call.data.nr as u64,
        ];
        for (place, number) in self
            .0
            .iter()
            .zip([&head[..], &call.data.args].concat())
            .rev()
        {
            place.store(number, SeqCst);
        }
    }

    pub fn clear(&self) {
        self.0[0].store(0, SeqCst);
    }

    pub fn call(&self) -> Option<seccomp_notif> {
        let [id, thread, abi, number, args @ ..] =
            self.0.each_ref().map(|place| place.load(SeqCst));
        let data = seccomp_data {
            nr: number as i32,
            arch: abi as u32,
            instruction_pointer: 0,
            args,
        };
        (id != 0).then_some(seccomp_notif {
            id,
            pid: thread as u32,
            flags: 0,
            data,
        })
    }
}
