//! Measuring two builds against each other. Each runs the same groups in a thread and a home of its own, and they take turns.

use std::cell::Cell;
use std::sync::{Barrier, Mutex};

use crate::median;

thread_local! {
    /// 0 for this build, and 1 for the other.
    static SIDE: Cell<Option<usize>> = const { Cell::new(None) };
}
static TURN: Barrier = Barrier::new(2);
static MEDIANS: Mutex<[f64; 2]> = Mutex::new([0.0; 2]);

pub fn run(work: impl Fn(usize) + Sync) {
    // The other thread would wait for its turn for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    std::thread::scope(|scope| {
        for side in 0..2 {
            let work = &work;
            scope.spawn(move || {
                SIDE.set(Some(side));
                work(side);
            });
        }
    });
}

pub fn is_on() -> bool {
    SIDE.get().is_some()
}

pub fn is_the_other_build() -> bool {
    SIDE.get() == Some(1)
}

pub fn compare(what: &str, runs: usize, mut step: impl FnMut() -> f64) {
    let side = SIDE.get().expect("two builds are being measured");
    let mut times = Vec::new();
    for turn in 0..2 * runs {
        TURN.wait();
        if turn % 2 == side {
            times.push(step());
        }
    }
    MEDIANS.lock().unwrap()[side] = median(times);
    TURN.wait();
    if side == 0 {
        let [this, other] = *MEDIANS.lock().unwrap();
        println!(
            "| {what} | {this:.2} | {other:.2} | {:.2} | 1.1 |",
            this / other
        );
    }
}
