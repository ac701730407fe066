//! What people and models read.

pub mod explanation;
pub mod mask;
pub mod text;
