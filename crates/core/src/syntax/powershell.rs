//! Just enough PowerShell to say in shell code what a command deletes, overwrites and runs. The result is only judged.

use crate::words::among;

/// Parameters whose value is no path.
const WITH_VALUE: &str = "-value -encoding -filter -include -exclude -erroraction -ea -itemtype -inputobject -depth -width";

pub fn as_shell(code: &str) -> String {
    let (mut script, mut listed) = (String::new(), None);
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
        let (all, first) = (paths.join(" "), paths.first().unwrap_or(&"."));
        let name = name.to_lowercase();
        let is = |names: &str| among(&name, names);
        script += &match () {
            () if has("-whatif") && name.contains('-') => ":".into(),
            () if is("remove-item ri rm del erase rd rmdir") => match &listed {
                _ if !paths.is_empty() => format!("rm -r {all}"),
                Some(folder) => format!("find {folder} -name '*' -delete"),
                None => "rm -r \"$_\"".into(),
            },
            // Their arguments are read with PowerShell's own quoting, by `windows`.
            () if is("cmd cmd.exe powershell powershell.exe pwsh pwsh.exe") => name.clone(),
            () if is("set-content clear-content clc out-file") => format!(": > {first}"),
            () if is("copy-item cpi copy") => format!("cp -r {all}"),
            () if is("move-item mi move") => format!("mv {all}"),
            () if is("set-location sl chdir push-location") => format!("cd {first}"),
            () if is(
                "get-childitem gci dir ls where-object ? if else elseif for while do until function",
            ) =>
            {
                ":".into()
            }
            () => words.join(" "),
        };
        script.push('\n');
        listed = if is("get-childitem gci dir ls") {
            Some(first.to_string())
        } else {
            listed
        }
        .filter(|_| "|{}()".contains(ending));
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
    let (mut statements, mut words, mut word, mut quote) =
        (Vec::new(), Vec::new(), String::new(), None);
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
                quote = quote.filter(|_| letter != open);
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
