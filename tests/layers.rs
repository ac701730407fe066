//! Between crates the compiler enforces the direction of imports. Inside each, this does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;

type Module = Vec<String>;

const CRATES: [&str; 6] = [
    "crates/core",
    "crates/host",
    "crates/store",
    "crates/trace",
    "playground",
    ".",
];

/// Every path that a file names, outside its tests.
#[derive(Default)]
struct Paths(Vec<Module>);

impl Paths {
    fn add(&mut self, start: Module, tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [start.clone(), vec![name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add(with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.0.push(with(&name.ident)),
            syn::UseTree::Rename(name) => self.0.push(with(&name.ident)),
            syn::UseTree::Glob(_) => self.0.push(start),
            syn::UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.add(start.clone(), tree)),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(
            path.segments
                .iter()
                .map(|part| part.ident.to_string())
                .collect(),
        );
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

/// For each module of a crate, what it names there, by paths from the crate's root.
fn imports(name: &str) -> BTreeMap<Module, Vec<Module>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src");
    let mut imports = BTreeMap::new();
    for file in walkdir::WalkDir::new(&root)
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
    {
        if file.extension().is_none_or(|ending| ending != "rs") {
            continue;
        }
        let inside = file.strip_prefix(&root).unwrap().with_extension("");
        let mut module: Module = inside
            .iter()
            .map(|part| part.to_str().unwrap().into())
            .collect();
        module.retain(|part| !["mod", "lib", "main"].contains(&&**part));
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap());
        let resolve = |path: &Module| {
            let ups = path.iter().take_while(|part| *part == "super").count();
            match &**path.first()? {
                "crate" => Some(path[1..].to_vec()),
                "super" => Some([&module[..module.len() - ups], &path[ups..]].concat()),
                _ => None,
            }
        };
        let named = paths.0.iter().filter_map(resolve).collect();
        imports.insert(module, named);
    }
    imports
}

/// Which module uses which of its siblings, each with all that is below it.
fn between_siblings(name: &str) -> BTreeSet<(Module, Module)> {
    let imports = imports(name);
    let mut edges = BTreeSet::new();
    for (module, paths) in &imports {
        for path in paths {
            let shared = module
                .iter()
                .zip(path)
                .take_while(|(own, other)| own == other)
                .count();
            if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared))
                && imports.contains_key(to)
            {
                edges.insert((from.to_vec(), to.to_vec()));
            }
        }
    }
    edges
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for name in CRATES {
        let mut edges = between_siblings(name);
        assert!(!edges.is_empty(), "{name}");
        // What is left when every loose end has been taken away is a circle.
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|edge| edge.1 == *from) && before.iter().any(|edge| edge.0 == *to)
            });
            if edges == before {
                break;
            }
        }
        assert!(edges.is_empty(), "in {name}: {edges:?}");
    }
}

#[test]
fn no_layer_imports_a_later_one() {
    for (name, layers) in [
        (
            "crates/core",
            "bytes known places rule words syntax world config programs walk rules report",
        ),
        (
            "crates/store",
            "ids stored_path progress content database version resources trash record store notes moves git entry thing log missing usage retention recorder checkpoint plan restore patch history check",
        ),
        (".", "library report clients guard doors setup service cli"),
    ] {
        let place = |module: &Module| {
            let mut layers = layers.split(' ');
            layers
                .position(|layer| layer == module[0])
                .unwrap_or_else(|| panic!("{module:?} has no place among the layers"))
        };
        for (from, to) in between_siblings(name)
            .iter()
            .filter(|(from, _)| from.len() == 1)
        {
            assert!(
                place(to) < place(from),
                "in {name}, {from:?} imports {to:?}"
            );
        }
    }
}
