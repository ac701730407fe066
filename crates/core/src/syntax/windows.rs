//! What `cmd` and PowerShell code deletes, read with each one's own quoting. In neither does a backslash escape.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::words::among;

const MAX_DEPTH: usize = 8;
const OF_CMD: &str = "rd rmdir del erase";
const OF_POWERSHELL: &str = "remove-item ri rm rd rmdir del erase";
const WITH_VALUE: &str = "-filter -include -exclude -erroraction -ea";

#[derive(Debug, Clone, PartialEq)]
pub struct Removal {
    /// As it was written.
    pub path: String,
    pub is_recursive: bool,
}

/// What running the program `name` with these arguments deletes.
pub fn of_call(name: &str, args: &[String]) -> Vec<Removal> {
    match &*program(name) {
        "remove-item" => of_cmdlet(args),
        name if among(name, OF_CMD) => of_builtin(args),
        name => started(name, &command_line(args), args, 0),
    }
}

/// What PowerShell code deletes by itself, and what the shells that it starts do.
pub fn of_powershell(code: &str) -> (Vec<Removal>, Vec<Removal>) {
    in_powershell(code, 0)
}

fn program(word: &str) -> String {
    let name = word.rsplit(['/', '\\']).next().unwrap_or(word);
    name.to_lowercase().trim_end_matches(".exe").to_owned()
}

/// Windows hands a program one string. PowerShell quotes what has a space, and escapes nothing.
fn command_line(args: &[String]) -> String {
    let quoted = |arg: &String| {
        if arg.contains(' ') {
            format!("\"{arg}\"")
        } else {
            arg.clone()
        }
    };
    args.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn started(name: &str, line: &str, args: &[String], depth: usize) -> Vec<Removal> {
    if depth > MAX_DEPTH {
        return Vec::new();
    }
    match name {
        "cmd" => code_of_cmd(line).map_or(Vec::new(), |code| in_cmd(&code, depth + 1)),
        "powershell" | "pwsh" => code_of_powershell(args).map_or(Vec::new(), |code| {
            let (own, nested) = in_powershell(&code, depth + 1);
            [own, nested].concat()
        }),
        _ => Vec::new(),
    }
}

/// If what follows `/c` starts with a quote, cmd drops that one and the very last.
fn code_of_cmd(line: &str) -> Option<String> {
    let lowered = line.to_ascii_lowercase();
    let start = lowered.find("/c").or_else(|| lowered.find("/k"))? + 2;
    let code = line[start..].trim_start();
    let unquoted = code
        .strip_prefix('"')
        .and_then(|rest| rest.rsplit_once('"'));
    Some(unquoted.map_or(code.into(), |(inside, after)| format!("{inside}{after}")))
}

fn code_of_powershell(args: &[String]) -> Option<String> {
    const TAKE_A_VALUE: [&str; 5] = [
        "executionpolicy",
        "windowstyle",
        "inputformat",
        "outputformat",
        "workingdirectory",
    ];
    let mut rest = args;
    while let [first, after @ ..] = rest {
        let Some(option) = first.strip_prefix(['-', '/']).map(str::to_lowercase) else {
            return Some(rest.join(" "));
        };
        let is = |name: &&str| !option.is_empty() && name.starts_with(&option);
        if is(&"command") {
            return Some(after.join(" "));
        } else if is(&"encodedcommand") || option == "ec" {
            return decoded(after.first()?);
        } else if is(&"file") {
            return None;
        }
        let has_value = TAKE_A_VALUE.iter().any(is) || option == "ep";
        rest = after.get(usize::from(has_value)..)?;
    }
    None
}

fn decoded(text: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    let (pairs, _) = bytes.as_chunks();
    let units: Vec<_> = pairs.iter().copied().map(u16::from_le_bytes).collect();
    Some(String::from_utf16_lossy(&units))
}

/// Each command's text, with its carets resolved and its quotes left in.
fn commands_of_cmd(code: &str) -> Vec<String> {
    let mut commands = Vec::new();
    let mut command = String::new();
    let mut is_quoted = false;
    let mut letters = code.chars();
    while let Some(letter) = letters.next() {
        is_quoted ^= letter == '"';
        match letter {
            '^' if !is_quoted => command.extend(letters.next()),
            '&' | '|' | '(' | ')' | '\n' if !is_quoted => {
                commands.push(std::mem::take(&mut command))
            }
            _ => command.push(letter),
        }
    }
    commands.push(command);
    commands
}

fn words_of_cmd(command: &str) -> Vec<String> {
    let mut is_quoted = false;
    let words = command.split(|letter: char| {
        is_quoted ^= letter == '"';
        letter.is_whitespace() && !is_quoted
    });
    words
        .take_while(|word| !word.contains('>'))
        .map(|word| word.replace('"', ""))
        .filter(|word| !word.is_empty())
        .collect()
}

fn in_cmd(code: &str, depth: usize) -> Vec<Removal> {
    let mut removals = Vec::new();
    for command in commands_of_cmd(code) {
        let words = words_of_cmd(command.trim_start_matches([' ', '@']));
        let is_compound = words
            .first()
            .is_some_and(|first| among(&first.to_lowercase(), "if for else do call start"));
        let candidates = if is_compound { words.len() } else { 1 };
        for (at, word) in words.iter().enumerate().take(candidates) {
            // A switch may stand right behind the name, as in `rd/s/q`.
            let (name, switches) = word.split_at(word.find('/').unwrap_or(word.len()));
            let args = [&[switches.to_owned()], &words[at + 1..]].concat();
            if among(&name.to_lowercase(), OF_CMD) {
                removals.extend(of_builtin(&args));
                break;
            }
            removals.extend(started(&program(word), &command, &words[at + 1..], depth));
        }
    }
    removals
}

fn of_builtin(args: &[String]) -> Vec<Removal> {
    let (switches, paths): (Vec<_>, Vec<_>) = args
        .iter()
        .filter(|arg| !arg.is_empty())
        .partition(|arg| arg.starts_with('/'));
    let mut letters = switches.iter().flat_map(|switch| switch.split('/'));
    let is_recursive = letters.any(|letter| letter.eq_ignore_ascii_case("s"));
    removals(paths, is_recursive)
}

fn removals(paths: Vec<&String>, is_recursive: bool) -> Vec<Removal> {
    let removal = |path: &String| Removal {
        path: path.clone(),
        is_recursive,
    };
    paths.into_iter().map(removal).collect()
}

/// Each statement's arguments. One that starts with a quote ends with that string.
fn statements(code: &str) -> Vec<Vec<String>> {
    let mut statements = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut letters = code.chars().chain(['\n']).peekable();
    while let Some(letter) = letters.next() {
        let mut ends_word = false;
        match letter {
            '`' => word.extend(letters.next().filter(|next| *next != '\n')),
            '"' | '\'' => {
                ends_word = word.is_empty();
                while let Some(inner) = letters.next() {
                    if inner == '`' && letter == '"' {
                        word.extend(letters.next());
                    } else if inner != letter || letters.next_if_eq(&letter).is_some() {
                        word.push(inner);
                    } else {
                        break;
                    }
                }
            }
            _ if " \t\r,;\n|&{}()".contains(letter) => ends_word = true,
            _ => word.push(letter),
        }
        if ends_word && !word.is_empty() {
            words.push(std::mem::take(&mut word));
        }
        if ";\n|&{}()".contains(letter) && !words.is_empty() {
            statements.push(std::mem::take(&mut words));
        }
    }
    statements
}

fn in_powershell(code: &str, depth: usize) -> (Vec<Removal>, Vec<Removal>) {
    let mut own = Vec::new();
    let mut nested = Vec::new();
    let mut listed = Vec::new();
    for words in statements(code) {
        let name = program(&words[0]);
        let args = &words[1..];
        if among(&name, "get-childitem gci dir ls") {
            listed = of_cmdlet(args);
        } else if !among(&name, OF_POWERSHELL) {
            nested.extend(started(&name, &command_line(args), args, depth));
        } else if args.iter().all(|arg| arg.starts_with('-')) {
            // It takes its paths from the listing before it.
            let below = listed.drain(..).map(|folder| folder.path + "\\*");
            own.extend(of_cmdlet(
                &args.iter().cloned().chain(below).collect::<Vec<_>>(),
            ));
        } else {
            own.extend(of_cmdlet(args));
        }
    }
    (own, nested)
}

fn of_cmdlet(args: &[String]) -> Vec<Removal> {
    let has = |parameter: &str| {
        args.iter()
            .any(|arg| arg.len() > 1 && parameter.starts_with(&arg.to_lowercase()))
    };
    if has("-whatif") {
        return Vec::new();
    }
    let is_path = |(at, arg): &(usize, &String)| {
        let is_a_value = *at > 0 && among(&args[at - 1].to_lowercase(), WITH_VALUE);
        !arg.starts_with('-') && !arg.contains('>') && !is_a_value
    };
    let paths = args.iter().enumerate().filter(is_path);
    removals(paths.map(|(_, path)| path).collect(), has("-recurse"))
}

#[cfg(test)]
mod tests {
    fn paths(powershell: &str) -> Vec<String> {
        let (own, nested) = super::of_powershell(powershell);
        own.into_iter().chain(nested).map(|it| it.path).collect()
    }

    #[test]
    fn a_backslash_before_a_quote_stays_and_ends_the_string() {
        let broken = paths(r#"cmd /c "rmdir /s /q \"D:\work\old copy\"""#);
        assert_eq!(broken, [r"\", r"D:\work\old", r"copy\"]);
    }

    #[test]
    fn each_shells_own_quoting_keeps_a_path_whole() {
        for code in [
            r#"cmd /c 'rd /s /q "D:\old copy"'"#,
            r#"cmd /c "rd /s /q `"D:\old copy`"""#,
            r#"cmd.exe /d /c rd/s/q "D:\old copy" 2>nul"#,
            r#"cmd /c 'if exist x rd /s D:\old^ copy\..\x & dir' > $null; ri 'D:\old copy'"#,
            r#"pwsh -NoProfile -ep Bypass -c "Remove-Item -Recurse 'D:\old copy' -ea 0""#,
        ] {
            assert!(paths(code).contains(&r"D:\old copy".into()), "{code}");
        }
        assert!(paths(r"cmd /c echo rd /s C:\; Remove-Item C:\x -WhatIf").is_empty());
    }
}
