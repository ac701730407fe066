//! The seccomp filter: which system calls wait for the listener, in each ABI that the machine can run.

use nix::libc::{self, sock_filter};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Call {
    Open,
    OpenAt,
    /// `openat2`.
    OpenHow,
    /// `creat` and `truncate`.
    Cut,
    CutOpen,
    Allocate,
    /// `unlink` and `rmdir`.
    Remove,
    RemoveAt,
    Rename,
    RenameAt,
    RenameAtWithFlags,
    /// It could write unseen. It fails as on an older kernel, and programs then take the usual way.
    Absent,
}

use Call::{
    Absent, Allocate, Cut, CutOpen, Open, OpenAt, OpenHow, Remove, RemoveAt, Rename, RenameAt,
    RenameAtWithFlags,
};

type Numbers = &'static [(Call, &'static [u32])];

/// `io_uring`'s three calls and `openat2` have one number everywhere.
const UNSEEN: (Call, &[u32]) = (Absent, &[425, 426, 427]);
const OPEN_HOW: (Call, &[u32]) = (OpenHow, &[437]);
/// Both 32-bit ABIs have these from early Linux.
const EARLY: Numbers = &[
    (Open, &[5]),
    (Cut, &[8, 92, 193]),
    (CutOpen, &[93, 194]),
    (Remove, &[10, 40]),
    (Rename, &[38]),
];

/// By the kernel's `AUDIT_ARCH_*`: x86-64, i386, arm64 and arm. The last `Absent` of each is `open_by_handle_at`.
#[rustfmt::skip]
const ABIS: [(u32, [Numbers; 2]); 4] = [
    (0xc000_003e, [&[(Open, &[2]), (Cut, &[76, 85]), (CutOpen, &[77]), (Remove, &[84, 87]), (Rename, &[82])],
        &[(OpenAt, &[257]), (Allocate, &[285]), (RemoveAt, &[263]), (RenameAt, &[264]), (RenameAtWithFlags, &[316]), OPEN_HOW, UNSEEN, (Absent, &[304])]]),
    (0x4000_0003, [EARLY,
        &[(OpenAt, &[295]), (Allocate, &[324]), (RemoveAt, &[301]), (RenameAt, &[302]), (RenameAtWithFlags, &[353]), OPEN_HOW, UNSEEN, (Absent, &[342])]]),
    (0xc000_00b7, [&[(Cut, &[45]), (CutOpen, &[46])],
        &[(OpenAt, &[56]), (Allocate, &[47]), (RemoveAt, &[35]), (RenameAt, &[38]), (RenameAtWithFlags, &[276]), OPEN_HOW, UNSEEN, (Absent, &[265])]]),
    (0x4000_0028, [EARLY,
        &[(OpenAt, &[322]), (Allocate, &[352]), (RemoveAt, &[328]), (RenameAt, &[329]), (RenameAtWithFlags, &[382]), OPEN_HOW, UNSEEN, (Absent, &[371])]]),
];

pub const IS_FOR_THIS_PROCESSOR: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// x32's calls are numbered from here. It is off in most kernels.
const X32: u32 = 0x4000_0000;

fn calls(parts: [Numbers; 2]) -> impl Iterator<Item = (u32, Call)> {
    parts
        .into_iter()
        .flatten()
        .flat_map(|(call, numbers)| numbers.iter().map(|number| (*number, *call)))
}

pub fn call(abi: u32, number: u32) -> Option<Call> {
    calls(ABIS.iter().find(|(own, _)| *own == abi)?.1)
        .find(|(own, _)| *own == number)
        .map(|(_, call)| call)
}

const fn step(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

const fn load(offset: u32) -> sock_filter {
    step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

const fn argument(at: u32) -> sock_filter {
    load(16 + 8 * at)
}

const ALLOW: sock_filter = step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW);
const TRAP: sock_filter = step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF);
const NO_SUCH_CALL: sock_filter =
    step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);

/// Runs `body`, which must return, if the loaded word passes the test.
fn when(test: u32, value: u32, body: &[sock_filter]) -> Vec<sock_filter> {
    let jump = sock_filter {
        jf: body.len() as u8,
        ..step(libc::BPF_JMP | test, value)
    };
    [&[jump], body].concat()
}

fn when_any(flags: i32, outcome: sock_filter) -> Vec<sock_filter> {
    when(libc::BPF_JSET, flags as u32, &[outcome])
}

/// To read, to append and to make a file that must be new destroy nothing.
fn opening(flags: sock_filter) -> Vec<sock_filter> {
    let must_be_new = (libc::O_CREAT | libc::O_EXCL) as u32;
    [
        vec![flags, step(libc::BPF_ALU | libc::BPF_AND, must_be_new)],
        when(libc::BPF_JEQ, must_be_new, &[ALLOW]),
        vec![flags],
        when_any(libc::O_PATH, ALLOW),
        when_any(libc::O_TRUNC, TRAP),
        when_any(libc::O_APPEND, ALLOW),
        when_any(libc::O_WRONLY | libc::O_RDWR, TRAP),
        vec![ALLOW],
    ]
    .concat()
}

pub fn program() -> Vec<sock_filter> {
    let outcome = |call| match call {
        Open => opening(argument(1)),
        OpenAt => opening(argument(2)),
        Allocate => [
            vec![argument(1)],
            when_any(!libc::FALLOC_FL_KEEP_SIZE, TRAP),
            vec![ALLOW],
        ]
        .concat(),
        Absent => vec![NO_SUCH_CALL],
        _ => vec![TRAP],
    };
    let of_abi = |(abi, numbers)| {
        let tests =
            calls(numbers).flat_map(|(number, call)| when(libc::BPF_JEQ, number, &outcome(call)));
        let start = [vec![load(0)], when(libc::BPF_JGE, X32, &[NO_SUCH_CALL])].concat();
        when(
            libc::BPF_JEQ,
            abi,
            &start
                .into_iter()
                .chain(tests)
                .chain([ALLOW])
                .collect::<Vec<_>>(),
        )
    };
    [load(4)]
        .into_iter()
        .chain(ABIS.into_iter().flat_map(of_abi))
        .chain([NO_SUCH_CALL])
        .collect()
}
