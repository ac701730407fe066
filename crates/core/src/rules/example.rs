//! Examples: commands and tool calls, each written on one line, for the rules' own checks and the playground.

use std::path::Path;

use super::{Change, FileOperation, Judge, Judgement, ToolCall};
use crate::programs::How;
use crate::syntax::Text;
use crate::walk::Scope;

impl Judge<'_> {
    /// Judges a command, or a file tool written as `@read PATH`, `@write PATH [CONTENT]` or `@delete PATH`.
    /// `@tool NAME [KEY=TEXT]` is any other tool.
    pub fn example(&self, cwd: &Path, example: &str) -> Judgement {
        let mut words = example.splitn(3, ' ');
        let (Some(tool), Some(name)) = (
            words.next().and_then(|first| first.strip_prefix('@')),
            words.next(),
        ) else {
            return self.line(
                example.as_bytes(),
                &Scope {
                    cwd: Some(cwd.into()),
                    ..self.scope()
                },
            );
        };
        if tool == "tool" {
            let given = words.next().and_then(|argument| argument.split_once('='));
            let arguments = given
                .map(|(key, text)| (key.into(), vec![text.into()]))
                .into_iter()
                .collect();
            return self.tool(
                cwd,
                &ToolCall {
                    name: name.into(),
                    arguments,
                },
            );
        }
        let path = name
            .strip_prefix("~/")
            .map_or_else(|| cwd.join(name), |rest| self.places.home.join(rest));
        let operation = match tool {
            "read" => FileOperation::Read(path),
            "delete" => FileOperation::Change(Change::new(path, How::Remove)),
            _ => FileOperation::Change(Change {
                content: words.next().map(Text::literal),
                ..Change::new(path, How::Truncate)
            }),
        };
        self.file_tool(cwd, &[operation])
    }
}
