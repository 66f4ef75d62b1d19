//! The host keeps to its layout: rooms import only from below, and no files import each other in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use syn::{Item, UseTree, visit::Visit};

use crate::support::checkout;

/// The binary's rooms, from the top. Cargo keeps the order of the crates below them.
const ROWS: [&[&str]; 7] = [
    &["cli"],
    &["author"],
    &["run"],
    &["coordinator", "intake", "view"],
    &["launch"],
    &["node"],
    &["protocol"],
];

/// From the root of a crate.
type Path = Vec<String>;

/// What a file imports, by the names that it gives them, and the paths in the rest of its code. Tests are left out.
#[derive(Default)]
struct File {
    imports: BTreeMap<String, Path>,
    paths: BTreeSet<Path>,
}

impl File {
    fn import(&mut self, tree: &UseTree, mut path: Path) {
        match tree {
            UseTree::Path(step) => self.import(&step.tree, [path, vec![step.ident.to_string()]].concat()),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.import(tree, path.clone())),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.extend((ident != "self").then(|| ident.to_string()));
                self.imports.insert(path.last().unwrap().clone(), path);
            }
            UseTree::Glob(_) => {}
        }
    }
}

impl Visit<'_> for File {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) => self.import(&import.tree, Vec::new()),
            Item::Mod(module) if module.ident == "tests" => {}
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

struct Crate(BTreeMap<Path, File>);

impl Crate {
    fn read(folder: &str) -> Self {
        let (root, mut files) = (checkout().join(folder), BTreeMap::new());
        for path in glob::glob(root.join("**/*.rs").to_str().unwrap()).unwrap().flatten() {
            let name = path.strip_prefix(&root).unwrap().with_extension("");
            let steps = name.iter().map(|step| step.to_str().unwrap().to_owned());
            let module = Path::from_iter(steps.filter(|step| step != "mod" && step != "lib"));
            if !module.iter().any(|step| ["tests", "simulation", "main"].contains(&step.as_str())) {
                let file: &mut File = files.entry(module).or_default();
                file.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
            }
        }
        Self(files)
    }

    /// The file that defines what `path` means in `module`. That of another crate counts as the module's own.
    fn resolve(&self, module: &[String], path: &[String]) -> Path {
        let Some((first, rest)) = path.split_first() else { return module.to_vec() };
        let child = [module, &path[..1]].concat();
        match (first.as_str(), self.0[module].imports.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("self", _) => self.resolve(module, rest),
            ("super", _) => self.resolve(&module[..module.len() - 1], rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(import)) if import[0] != *first => self.resolve(module, &[import, rest].concat()),
            _ => module.to_vec(),
        }
    }

    /// The other files that each file's code uses.
    fn arrows(&self) -> BTreeMap<&Path, BTreeSet<Path>> {
        let used = |module: &Path, file: &File| {
            file.paths.iter().map(|path| self.resolve(module, path)).filter(|used| used != module).collect()
        };
        self.0.iter().map(|(module, file)| (module, used(module, file))).collect()
    }
}

#[test]
fn rooms_import_only_from_the_rows_below_their_own() {
    let row = |room: &str| ROWS.iter().position(|row| row.contains(&room)).expect(room);
    let mut downward = 0;
    for (file, used) in Crate::read("host/src").arrows().into_iter().filter(|(file, _)| !file.is_empty()) {
        for used in used.iter().filter(|used| !used.is_empty() && used[0] != file[0]) {
            assert!(row(&used[0]) > row(&file[0]), "{file:?} uses {used:?}");
            downward += 1;
        }
    }
    assert!(downward > 100, "only {downward} imports were seen");
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    for folder in ["host/src", "host/core/src", "host/compute/src", "host/sandbox/src"] {
        let files = Crate::read(folder);
        let mut arrows = files.arrows();
        // A file that uses none of those that are left, or is used by none, is on no circle.
        while let Some(&end) = arrows.keys().find(|&&file| {
            !arrows[file].iter().any(|used| arrows.contains_key(used))
                || !arrows.values().any(|used| used.contains(file))
        }) {
            arrows.remove(end);
        }
        assert!(arrows.is_empty(), "in {folder}: {:?}", arrows.keys());
    }
}
