//! Finds the crates of a project that want what the sandbox lacks: randomness, a clock or files.
//!
//! The first does not compile. The others do, and fail only when they are reached.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::Path,
};

use tallyho_core::model::Refusal;
use wasmparser::{KnownCustom, Name, Operator, Parser, Payload, TypeRef};

const CLOCKS: [&str; 2] = ["std::time::Instant::now", "std::time::SystemTime::now"];
/// A call of `std::fs` is compiled to this error, and leaves no other trace.
const NO_FILES: &str = "operation not supported on this platform";

/// Explains a failed build by the `tree` of its dependencies, in which each line begins with its depth.
pub fn randomness(tree: &str) -> Option<Refusal> {
    let mut chain = Vec::new();
    for line in tree.lines() {
        let (depth, package) = line.split_at(line.find(|c: char| !c.is_ascii_digit())?);
        chain.truncate(depth.parse().ok()?);
        chain.push(package.split(' ').next()?);
        if let [_, wanting, .., "getrandom"] | [_, wanting @ "getrandom"] = chain[..] {
            let message = format!(
                "{wanting} wants the system's randomness ({}), and the sandbox has none, so that results repeat",
                chain.join(" → ")
            );
            let hint = format!(
                "give {wanting} `default-features = false` in Cargo.toml, and seed your generator from an option or a field"
            );
            return Some(Refusal::new(message).hint(hint));
        }
    }
    None
}

/// A warning for each crate in `module` that reads a clock.
pub fn clocks(module: &[u8]) -> wasmparser::Result<Vec<String>> {
    let calls = Calls::read(module)?;
    let clocks = calls.names.iter().filter(|(_, name)| CLOCKS.contains(&name.as_str()));
    let mut callers = calls.outside_std(clocks.map(|(&function, _)| function).collect());
    callers.dedup_by_key(|name| crate_of(name));
    let warning = |name: &&str| {
        format!(
            "the crate {} reads the clock, which panics in the sandbox, in {name}; time a phase with \
             tallyho_sdk::timed, and take a date as an option",
            crate_of(name)
        )
    };
    Ok(callers.iter().map(warning).collect())
}

/// A warning if `module` tries to open a file. It names those of the `crates`, each given with its folder, that may be the cause.
pub fn files<'a>(module: &[u8], crates: impl Iterator<Item = (&'a str, &'a Path)>) -> Option<String> {
    memchr::memmem::find(module, NO_FILES.as_bytes())?;
    let uses_files = |folder: &Path| {
        let pattern = format!("{}/src/**/*.rs", glob::Pattern::escape(&folder.to_string_lossy()));
        let sources = glob::glob(&pattern).into_iter().flatten().flatten().flat_map(fs::read_to_string);
        sources.into_iter().any(|source| {
            let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
            code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != ':'))
                .any(|path| path.starts_with("fs::") || path.starts_with("std::fs"))
        })
    };
    let suspects = Vec::from_iter(crates.filter(|(_, folder)| uses_files(folder)).map(|(name, _)| name));
    (!suspects.is_empty()).then(|| {
        format!(
            "the crate {} opens files, which in the sandbox fails with {NO_FILES:?}; declare the file as a \
             tallyho_sdk::File, and hand the crate its bytes",
            suspects.join(" or ")
        )
    })
}

#[derive(Default)]
struct Calls {
    /// Without brackets, so that each begins with a crate.
    names: HashMap<u32, String>,
    callers: HashMap<u32, Vec<u32>>,
}

impl Calls {
    fn read(module: &[u8]) -> wasmparser::Result<Self> {
        let (mut calls, mut next) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::ImportSection(section) => {
                    next += section
                        .into_imports()
                        .flatten()
                        .filter(|it| matches!(it.ty, TypeRef::Func(_)))
                        .count() as u32;
                }
                Payload::CodeSectionEntry(body) => {
                    for operator in body.get_operators_reader()? {
                        if let Operator::Call { function_index } = operator? {
                            calls.callers.entry(function_index).or_default().push(next);
                        }
                    }
                    next += 1;
                }
                Payload::CustomSection(section) if let KnownCustom::Name(parts) = section.as_known() => {
                    let functions = parts
                        .flatten()
                        .filter_map(|part| if let Name::Function(names) = part { Some(names) } else { None });
                    calls.names.extend(functions.flatten().flatten().map(|it| (it.index, plain(it.name))));
                }
                _ => {}
            }
        }
        Ok(calls)
    }

    /// The nearest callers of these `functions` that are not the standard library's, in order.
    fn outside_std(&self, mut functions: Vec<u32>) -> Vec<&str> {
        let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
        while let Some(function) = functions.pop() {
            for &caller in
                self.callers.get(&function).into_iter().flatten().filter(|&&caller| seen.insert(caller))
            {
                match self.names.get(&caller) {
                    Some(name) if !["std", "core", "alloc"].contains(&crate_of(name)) => {
                        found.insert(&**name);
                    }
                    _ => functions.push(caller),
                }
            }
        }
        found.into_iter().collect()
    }
}

fn plain(symbol: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(symbol)).replace(['<', '>', '&'], "")
}

fn crate_of(function: &str) -> &str {
    function.split("::").next().unwrap_or(function)
}
