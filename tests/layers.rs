//! Between crates the compiler enforces the direction of imports. Inside one, this does.

use std::path::Path;

fn assert_imports_run_one_way(folder: &str, layers: &str) {
    let (root, layers) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join(folder),
        layers.split(' ').collect::<Vec<_>>(),
    );
    for file in walkdir::WalkDir::new(&root)
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|it| it == "rs"))
    {
        let module = file
            .strip_prefix(&root)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        let Some(own) = layers.iter().position(|layer| *layer == module) else {
            assert!(
                ["lib", "main"].contains(&module),
                "{module} has no place among the layers"
            );
            continue;
        };
        let text = std::fs::read_to_string(&file).unwrap();
        let code: String = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        for path in code.split("crate::").skip(1) {
            let names = path
                .strip_prefix('{')
                .map_or(
                    path.split(|c: char| !c.is_alphanumeric() && c != '_')
                        .next(),
                    |group| group.split('}').next(),
                )
                .unwrap();
            let later = names
                .split(", ")
                .find(|name| layers[own + 1..].contains(name));
            let is_a_module =
                |name: &str| layers.contains(&name.split([':', ' ']).next().unwrap().trim());
            assert!(
                folder != "crates/store/src" || names.split(", ").all(is_a_module),
                "{} takes {names} from the root",
                file.display()
            );
            assert_eq!(later, None, "{} imports from a later layer", file.display());
        }
    }
}

#[test]
fn no_module_imports_a_later_one() {
    assert_imports_run_one_way(
        "crates/core/src",
        "bytes known places rule words syntax world config programs walk rules report",
    );
    assert_imports_run_one_way(
        "crates/store/src",
        "ids stored_path progress content database version resources trash record store notes moves git entry thing log missing usage retention recorder checkpoint plan restore patch history check",
    );
    assert_imports_run_one_way(
        "src",
        "library report clients guard doors setup service cli",
    );
}
