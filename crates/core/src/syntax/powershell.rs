//! Just enough PowerShell to say in shell code what a command deletes, overwrites and runs. The result is only judged.

use crate::words::among;

/// Parameters whose value is no path.
const WITH_VALUE: &str = "-value -encoding -filter -include -exclude -erroraction -ea -itemtype -inputobject -depth -width";

pub fn as_shell(code: &str) -> String {
    let mut script = String::new();
    let mut listed = None;
    for (words, ending) in statements(code) {
        let Some((name, rest)) = words.split_first() else {
            continue;
        };
        let has = |parameter: &str| {
            rest.iter()
                .any(|word| word.len() > 1 && parameter.starts_with(&word.to_lowercase()))
        };
        let is_path = |(word, before): &(&String, &String)| {
            !word.starts_with('-') && !among(&before.to_lowercase(), WITH_VALUE)
        };
        let paths: Vec<_> = rest
            .iter()
            .zip(&words)
            .filter(is_path)
            .map(|(word, _)| &**word)
            .collect();
        let all = paths.join(" ");
        let first = paths.first().unwrap_or(&".");
        let name = name.to_lowercase();
        let is = |names: &str| among(&name, names);
        script += &if has("-whatif") && name.contains('-') {
            ":".into()
        } else if is("remove-item ri rm del erase rd rmdir") {
            match &listed {
                _ if !paths.is_empty() => format!("rm -r {all}"),
                Some(folder) => format!("find {folder} -name '*' -delete"),
                None => "rm -r \"$_\"".into(),
            }
        } else if is("cmd cmd.exe powershell powershell.exe pwsh pwsh.exe") {
            // Their arguments are read with PowerShell's own quoting, by `windows`.
            name.clone()
        } else if is("set-content clear-content clc out-file") {
            format!(": > {first}")
        } else if is("copy-item cpi copy") {
            format!("cp -r {all}")
        } else if is("move-item mi move") {
            format!("mv {all}")
        } else if is("set-location sl chdir push-location") {
            format!("cd {first}")
        } else if is(
            "get-childitem gci dir ls where-object ? if else elseif for while do until function",
        ) {
            ":".into()
        } else {
            words.join(" ")
        };
        script.push('\n');
        if !"|{}()".contains(ending) {
            listed = None;
        } else if is("get-childitem gci dir ls") {
            listed = Some(first.to_string());
        }
    }
    script
}

/// Each statement's words as shell words, and the character that ends it.
fn statements(code: &str) -> Vec<(Vec<String>, char)> {
    let code = code
        .replace("$env:USERPROFILE", "$HOME")
        .replace("$env:", "$")
        .replace("$null", "/dev/null")
        .replace("2>&1", "")
        .replace('\\', "/");
    let mut statements = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut letters = code.chars().chain(['\n']);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None | Some('"'), '`') => word.extend(
                letters
                    .next()
                    .filter(|next| *next != '\n')
                    .into_iter()
                    .flat_map(|next| ['\\', next]),
            ),
            (Some(open), _) => {
                word.push(letter);
                if letter == open {
                    quote = None;
                }
            }
            (None, ' ' | '\t' | '\r' | ',' | ';' | '\n' | '|' | '&' | '{' | '}' | '(' | ')') => {
                words.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty()));
                statements.extend(
                    (!" \t\r,".contains(letter)).then(|| (std::mem::take(&mut words), letter)),
                );
            }
            (None, _) => {
                word.push(letter);
                quote = "'\"".contains(letter).then_some(letter);
            }
        }
    }
    statements
}
