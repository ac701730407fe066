//! brush-parser, an independent parser, must find the same simple commands with the same words as ours.
//!
//! The lines avoid its known traps, which `syntax.rs` has: here-documents, `case` inside `$(...)` and `( (`.

use fastrand::Rng;
use reprieve_core::syntax::ast::{Command, Form, Script};
use reprieve_core::syntax::parse::parse;
use serde_json::Value;

const WORDS: [&str; 18] = [
    "rm", "-rf", "'a b'", "\"$x y\"", "a\\ b", "*.o", "${v:-z}", "$(ls -l)", "`pwd`", "~/n", "é",
    "{a,b}", "$'\\n'", "a#b", "--k=v", "\"a;b\"", "done_", "$((1+2))",
];

fn random_line(random: &mut Rng, depth: u32) -> String {
    if depth == 0 || random.u8(..4) == 0 {
        let words: Vec<_> = (0..random.usize(1..5))
            .map(|_| *random.choice(&WORDS).unwrap())
            .collect();
        return format!(
            "{}run {}{}",
            random.choice(["", "", "A=1 "]).unwrap(),
            words.join(" "),
            random.choice(["", "", " >out", " 2>&1", " <in"]).unwrap()
        );
    }
    let shapes = [
        "@; @",
        "@\n@",
        "{ @; } && { @; }",
        "{ @; } | { @; }",
        "( : ; @ )",
        "if @; then @; else @; fi",
        "while @; do @; done",
        "for i in a b; do @; done",
        "case x in a) @;; *) @;; esac",
        "f() { @; }",
    ];
    let mut parts = random.choice(shapes).unwrap().split('@');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |line, part| {
        line + &random_line(random, depth - 1) + part
    })
}

fn ours(script: &Script, line: &str, found: &mut Vec<Vec<String>>) {
    let pipelines = script.iter().flat_map(|statement| {
        [&statement.first]
            .into_iter()
            .chain(statement.rest.iter().map(|(_, next)| next))
    });
    pipelines
        .flat_map(|pipeline| &pipeline.commands)
        .for_each(|command| our_command(command, line, found));
}

fn our_command(command: &Command, line: &str, found: &mut Vec<Vec<String>>) {
    let scripts = match &command.form {
        Form::Simple { words, .. } => {
            return found.push(
                words
                    .iter()
                    .map(|word| line[word.span.clone()].to_owned())
                    .collect(),
            );
        }
        Form::Function { body, .. } => return our_command(body, line, found),
        Form::Group(script) | Form::Subshell(script) | Form::For { body: script, .. } => {
            vec![script]
        }
        Form::If {
            branches,
            otherwise,
        } => branches
            .iter()
            .flat_map(|(test, body)| [test, body])
            .chain([otherwise])
            .collect(),
        Form::Loop { condition, body } => vec![condition, body],
        Form::Case { arms, .. } => arms.iter().map(|(_, body)| body).collect(),
        other => panic!("{other:?} is never generated"),
    };
    scripts
        .into_iter()
        .for_each(|script| ours(script, line, found));
}

fn theirs(node: &Value, found: &mut Vec<Vec<String>>) {
    match node {
        Value::Object(fields) if let Some(name) = fields.get("word_or_name") => {
            let arguments = node["suffix"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|item| item.get("Word"));
            found.push(
                [name]
                    .into_iter()
                    .chain(arguments)
                    .map(|word| word["value"].as_str().unwrap().to_owned())
                    .collect(),
            );
        }
        Value::Object(fields) => fields.values().for_each(|inner| theirs(inner, found)),
        Value::Array(items) => items.iter().for_each(|inner| theirs(inner, found)),
        _ => {}
    }
}

#[test]
fn both_parsers_find_the_same_commands_and_words() {
    let mut compared = 0;
    for seed in 0..500 {
        let line = random_line(&mut Rng::with_seed(seed), 3);
        let (mut found, mut expected) = (Vec::new(), Vec::new());
        ours(&parse(line.as_bytes()).unwrap(), &line, &mut found);
        // It cannot read some of what bash can, such as a `case` inside parentheses.
        let Ok(program) =
            brush_parser::Parser::new(line.as_bytes(), &brush_parser::ParserOptions::default())
                .parse_program()
        else {
            continue;
        };
        compared += 1;
        theirs(&serde_json::to_value(program).unwrap(), &mut expected);
        assert!(
            !found.is_empty() && found == expected,
            "seed {seed}: {line}\n{found:?}\n{expected:?}"
        );
    }
    assert!(compared > 400, "only {compared} lines were compared");
}
