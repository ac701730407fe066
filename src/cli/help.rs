//! The overview that `--help` prints: the commands by job, without those that only reprieve itself runs.

use clap::CommandFactory;

use super::arguments::Arguments;

const JOBS: [(&str, &str); 6] = [
    (
        "See what happened",
        "status review log sessions diff show blame",
    ),
    ("Take things back", "undo restore rewind checkpoint export"),
    ("Answer", "allow deny dismiss"),
    ("Look after what is kept", "pin trash forget check"),
    ("Guard a program", "run shell explain rules"),
    ("Set up", "install uninstall doctor completions man"),
];

pub fn command() -> clap::Command {
    let command = Arguments::command();
    let mut overview = String::new();
    for (job, names) in JOBS {
        overview += &format!("{job}:\n");
        for own in names
            .split(' ')
            .filter_map(|name| command.find_subcommand(name))
        {
            let about = own.get_about().map(ToString::to_string).unwrap_or_default();
            overview += &format!("  {:12} {about}\n", own.get_name());
        }
        overview.push('\n');
    }
    command.help_template(format!(
        "{{about}}\n\nUsage: {{usage}}\n\n{overview}Options:\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_plumbing_is_left_out() {
        let listed: Vec<_> = super::JOBS
            .iter()
            .flat_map(|(_, names)| names.split(' '))
            .collect();
        let command = super::command();
        let names = command.get_subcommands().map(clap::Command::get_name);
        assert_eq!(
            names
                .filter(|name| !listed.contains(name))
                .collect::<Vec<_>>(),
            ["rm", "exec", "keep", "hook"]
        );
    }
}
