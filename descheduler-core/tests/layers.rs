//! Within a crate, imports go one way: from each module to those listed after it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Each crate's modules, from the top down.
const LAYERS: &[(&str, &[&str])] = &[
    (
        "descheduler-core",
        &[
            "resource",
            "replay",
            "executor",
            "preview",
            "placing",
            "planner",
            "policy",
            "plugins",
            "framework",
            "rearrange",
            "reserve",
            "load",
            "simulation",
            "placement",
            "layout",
            "copy",
            "forecast",
            "timetable",
            "status",
            "record",
            "store",
            "plan",
            "usage",
            "score",
            "reason",
            "model",
            "strict",
            "duration",
            "quantity",
            "testing",
        ],
    ),
    (
        "descheduler",
        &[
            "commands", "daemon", "console", "webhook", "engine", "act", "recorder", "measure", "watch",
            "tell", "api", "report", "flags",
        ],
    ),
];

/// The modules of the descheduler's `commands`, from the top down.
const COMMANDS: &str = "ui apply approve capacity completion doctor evacuate history pause plan policy replay \
                        rules snapshot status explain roll moving supposition sources live input saved settings \
                        grammar words output Exit";

/// The Rust files of a module, less those that hold only tests.
fn sources(module: &Path) -> Vec<PathBuf> {
    match fs::read_dir(module) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            let is_code = module.extension().is_some_and(|it| it == "rs") && !module.ends_with("tests.rs");
            is_code.then(|| module.to_owned()).into_iter().collect()
        }
    }
}

/// The first segment of each path that starts with `prefix`, outside comments and tests.
fn imports(source: &str, prefix: &str) -> BTreeSet<String> {
    let lines = source.lines().take_while(|line| !line.starts_with("mod tests {"));
    let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" ");
    let word =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut found = BTreeSet::new();
    for path in code.split(prefix).skip(1) {
        let mut depth = 0;
        found.insert(word(path));
        for (index, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            } else if depth == 1 && matches!(c, '{' | ',') {
                found.insert(word(&path[index + 1..]));
            }
        }
    }
    found.remove("");
    found
}

#[test]
fn imports_are_found_in_groups_and_inline() {
    let source = "use crate::{a::{b, c}, d};\n// crate::e\nfn f() { crate::g::h(); }";
    assert_eq!(Vec::from_iter(imports(source, "crate::")), ["a", "d", "g"]);
}

#[test]
fn imports_go_one_way() {
    let mut wrong = Vec::new();
    for (name, layers) in LAYERS {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
        for entry in fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()) {
            let module = entry.file_stem().unwrap().to_str().unwrap();
            if ["lib", "main"].contains(&module) {
                continue;
            }
            let level = layers.iter().position(|layer| *layer == module);
            let allowed =
                &layers[level.unwrap_or_else(|| panic!("give {name}'s {module} a place in LAYERS"))..];
            for file in sources(&entry) {
                // What the crate's root re-exports could come from any layer, so that is refused too.
                let upward = imports(&fs::read_to_string(&file).unwrap(), "crate::").into_iter();
                let upward = upward.filter(|import| !allowed.contains(&import.as_str()));
                wrong.extend(upward.map(|import| format!("{} imports {import}", file.display())));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn imports_among_the_commands_go_one_way() {
    let layers: Vec<&str> = COMMANDS.split_whitespace().collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../descheduler/src/commands");
    let mut wrong = Vec::new();
    for file in sources(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<&str> =
            path.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        let Some(module) = parts.first() else { continue };
        let level = layers.iter().position(|layer| layer == module);
        let level = level.unwrap_or_else(|| panic!("give {module} a place in COMMANDS"));
        let source = fs::read_to_string(&file).unwrap();
        let mut found = imports(&source, "commands::");
        found.extend(imports(&source, &"super::".repeat(parts.len())));
        for import in found.iter().filter(|import| layers[..level].contains(&import.as_str())) {
            wrong.push(format!("{} imports {import}", file.display()));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
