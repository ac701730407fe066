// The first is shown to a visitor whose address names no command.
export const EXAMPLES = [
  { title: "Tidy up", command: "rm -rf drafts node_modules" },
  { title: "Only build output", command: "rm -rf node_modules dist" },
  { title: "Discard edits", command: "git reset --hard" },
  { title: "Clean the tree", command: "git clean -fdx" },
  { title: "Overwrite a file", command: "echo '{}' > src/app.py" },
  { title: "A stray space", command: "rm -rf dist/ ~/" },
  { title: "An empty variable", command: 'OUT=; rm -rf "$OUT/"*' },
  { title: "Through a link", command: "rm -rf shared/" },
  { title: "Hidden in a shell", command: "sudo bash -c 'cd .. && rm -rf project'" },
  { title: "A program", command: "python3 prune.py" },
  { title: "A script that is read", command: "sh ~/handbook/teardown.sh" },
  { title: "A database", command: "psql shop -c 'TRUNCATE orders'" },
  { title: "Push over your own branch", command: "git push --force origin feature" },
  { title: "Push over main", command: "git push --force origin main" },
  { title: "In the cloud", command: "aws rds delete-db-instance --db-instance-identifier shop" },
];
