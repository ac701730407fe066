//! Finding the function definitions in shell code.

use super::ast::Form;
use super::parse::parse;

/// The name and the whole text of each function that `code` defines at its top level.
pub fn definitions(code: &[u8]) -> Vec<(Vec<u8>, &[u8])> {
    let Ok(script) = parse(code) else {
        return Vec::new();
    };
    let commands = script
        .iter()
        .flat_map(|statement| &statement.first.commands);
    commands
        .filter_map(|command| match &command.form {
            Form::Function { name, .. } => Some((name.to_vec(), &code[command.span.clone()])),
            _ => None,
        })
        .collect()
}
