//! What the library and the helper say to each other, through named pipes in one folder.
//!
//! A program locks one of the numbered pipes, its *slot*, writes a request to `requests`, and reads the reply from its
//! slot. The lock tells the helper which process asks, also from another PID namespace. A pipe can be written on a
//! read-only mount and with sockets denied, so this works inside the clients' sandboxes. The helper holds a lock on
//! `requests` for as long as it lives.

/// Names the folder.
pub const VARIABLE: &str = "REPRIEVE_TRACE";
/// How the library's file name starts.
pub const LIBRARY_NAME: &str = "libreprieve-";
pub const REQUESTS: &str = "requests";
/// They are named `00` and so on.
pub const SLOTS: u8 = 32;
/// The kernel writes so much to a pipe in one piece.
pub const LONGEST: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Call {
    /// From a door, and with no reply: a line begins. The text names the process that it belongs to.
    Greeting,
    /// With the flags of `open`.
    Open,
    /// The first write to a descriptor that the helper wanted to hear of again.
    Write,
    Remove,
    /// With two names, and the flags of `renameat2`.
    Rename,
    /// It makes a new name, or changes a mode.
    Touch,
    /// It starts a program that the trace will not see into.
    Blind,
}

const CALLS: [Call; 7] = [
    Call::Greeting,
    Call::Open,
    Call::Write,
    Call::Remove,
    Call::Rename,
    Call::Touch,
    Call::Blind,
];

/// Each name is relative to its descriptor. With an empty name, the descriptor itself is meant.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub call: Call,
    pub slot: u8,
    /// Comes back in the reply, since a killed process may have left an older one in the slot.
    pub nonce: u32,
    pub flags: u32,
    pub places: [(i32, &'a [u8]); 2],
}

/// What else a process may do with no further question, for a few seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Grant {
    Nothing,
    /// Anything to the files in the first name's folder.
    Folder,
    /// The same for those born since this time, in milliseconds.
    NewInFolder(u64),
    /// Anything below the folder that is so many levels above that one.
    Tree(u8),
    /// Nothing, and it is to ask again before it first writes to the file that it opens.
    AskAtWrite,
}

#[derive(Debug, Clone, Copy)]
pub struct Reply<'a> {
    pub nonce: u32,
    pub is_allowed: bool,
    pub grant: Grant,
    /// For the program's standard error.
    pub message: &'a [u8],
}

/// Fills a buffer from its start.
pub struct Cursor<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// `None` if it does not fit.
    pub fn push(&mut self, bytes: &[u8]) -> Option<()> {
        let room = self.buffer.get_mut(self.length..)?.get_mut(..bytes.len())?;
        for (place, byte) in room.iter_mut().zip(bytes) {
            *place = *byte;
        }
        self.length += bytes.len();
        Some(())
    }

    fn push_text(&mut self, text: &[u8]) -> Option<()> {
        self.push(&(text.len() as u16).to_le_bytes())?;
        self.push(text)
    }

    pub fn finish(self) -> Option<&'a [u8]> {
        self.buffer.get(..self.length)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u16::from_le_bytes(take(bytes)?);
    bytes.split_off(..usize::from(length))
}

impl<'a> Request<'a> {
    pub fn encode<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let mut out = Cursor::new(buffer);
        out.push(&[self.call as u8, self.slot])?;
        out.push(&self.nonce.to_le_bytes())?;
        out.push(&self.flags.to_le_bytes())?;
        for (folder, name) in self.places {
            out.push(&folder.to_le_bytes())?;
            out.push_text(name)?;
        }
        out.finish()
    }

    /// Takes one request from the start of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let [call, slot] = take(bytes)?;
        let nonce = u32::from_le_bytes(take(bytes)?);
        let flags = u32::from_le_bytes(take(bytes)?);
        let mut place = || Some((i32::from_le_bytes(take(bytes)?), take_text(bytes)?));
        Some(Self {
            call: *CALLS.get(usize::from(call))?,
            slot,
            nonce,
            flags,
            places: [place()?, place()?],
        })
    }
}

impl<'a> Reply<'a> {
    pub fn encode<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let (grant, value) = match self.grant {
            Grant::Nothing => (0, 0),
            Grant::Folder => (1, 0),
            Grant::NewInFolder(since) => (2, since),
            Grant::Tree(levels) => (3, levels.into()),
            Grant::AskAtWrite => (4, 0),
        };
        let mut out = Cursor::new(buffer);
        out.push(&self.nonce.to_le_bytes())?;
        out.push(&[self.is_allowed.into(), grant])?;
        out.push(&value.to_le_bytes())?;
        out.push_text(self.message)?;
        out.finish()
    }

    /// Takes one reply from the start of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let nonce = u32::from_le_bytes(take(bytes)?);
        let [is_allowed, grant] = take(bytes)?;
        let value = u64::from_le_bytes(take(bytes)?);
        let grant = match grant {
            1 => Grant::Folder,
            2 => Grant::NewInFolder(value),
            3 => Grant::Tree(value as u8),
            4 => Grant::AskAtWrite,
            _ => Grant::Nothing,
        };
        Some(Self {
            nonce,
            is_allowed: is_allowed != 0,
            grant,
            message: take_text(bytes)?,
        })
    }
}
