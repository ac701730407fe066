//! Finding the packages of a JavaScript workspace.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Judge;
use crate::world::Kind;

impl Judge<'_> {
    /// The folders of the members of the workspace that `folder` lies in.
    pub(super) fn members_around(&self, folder: &Path) -> Vec<PathBuf> {
        let mut roots = folder.ancestors().map(|root| self.members_of(root));
        roots
            .find(|members| !members.is_empty())
            .unwrap_or_default()
    }

    fn members_of(&self, root: &Path) -> Vec<PathBuf> {
        let patterns = self.member_patterns(root);
        let folders = patterns
            .iter()
            .flat_map(|pattern| self.folders_matching(root, pattern));
        folders
            .filter(|folder| self.world.stat(&folder.join("package.json")).is_some())
            .collect()
    }

    fn member_patterns(&self, root: &Path) -> Vec<String> {
        if let Some(yaml) = self.task_file(&root.join("pnpm-workspace.yaml")) {
            let items = yaml
                .lines()
                .filter_map(|row| row.trim().strip_prefix("- ")?.split(" #").next());
            return items
                .map(|item| item.trim_matches([' ', '"', '\'']).into())
                .collect();
        }
        let Some((_, package)) = self.package(root.into()) else {
            return Vec::new();
        };
        let workspaces = &package["workspaces"];
        let listed = workspaces.as_array().or(workspaces["packages"].as_array());
        let patterns = listed.into_iter().flatten().filter_map(Value::as_str);
        patterns.map(String::from).collect()
    }

    fn folders_matching(&self, root: &Path, pattern: &str) -> Vec<PathBuf> {
        let mut folders = vec![root.to_path_buf()];
        for part in pattern.split('/').filter(|part| !matches!(*part, "" | ".")) {
            let Ok(pattern) = glob::Pattern::new(&part.replace("**", "*")) else {
                return Vec::new();
            };
            let mut matches = Vec::new();
            for folder in folders {
                for (name, kind) in self
                    .world
                    .list(&folder, self.walk_budget())
                    .into_iter()
                    .flatten()
                {
                    if kind == Kind::Directory && pattern.matches(&name.to_string_lossy()) {
                        matches.push(folder.join(name));
                    }
                }
            }
            folders = matches;
        }
        folders.sort();
        folders
    }

    /// The member of the workspace at `root` that has this name or this folder.
    pub(super) fn member(&self, root: &Path, name: &str) -> Option<(PathBuf, Value)> {
        self.package(root.into())?;
        let short = name.rsplit('/').next()?;
        let usual = ["packages", "apps", "services"].map(|parent| root.join(parent).join(short));
        let by_name = || {
            let mut members = self
                .members_of(root)
                .into_iter()
                .filter_map(|folder| self.package(folder));
            members.find(|(folder, package)| package["name"] == name || folder.ends_with(short))
        };
        let mut folders = [root.join(name)].into_iter().chain(usual);
        folders
            .find_map(|folder| self.package(folder))
            .or_else(by_name)
    }
}
