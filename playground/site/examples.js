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
  { title: "A script", command: "python3 prune.py" },
  { title: "Force a push", command: "git push --force origin main" },
  { title: "In the cloud", command: "aws rds delete-db-instance --db-instance-identifier shop" },
];
