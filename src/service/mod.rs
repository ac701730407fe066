//! The policy behind the command line and `review`: who is calling, what is missing, and which changes a request selects.

pub mod caller;
