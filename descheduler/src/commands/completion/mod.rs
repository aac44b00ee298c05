//! `descheduler completion`. Its script knows the commands and flags, and calls back for names in the cluster.

use std::{collections::BTreeSet, ffi::OsString, time::Duration};

use anyhow::Result;
use clap::{ArgMatches, FromArgMatches};
use clap_complete::Shell;
use descheduler_core::model::{Key, Kind};
use serde_json::Value;

use super::{
    Exit,
    grammar::command_first,
    live::{Connection, Live, text},
    output::Terminal,
};
use crate::{api, report::text::shell_word};

/// Marks where the user is typing. No argument of a process can hold it.
const CURSOR: &str = "\0";
/// The shell hangs meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  source <(descheduler completion bash)")]
pub struct Args {
    shell: Shell,
    /// The line up to the cursor, whose last word is to be completed
    #[arg(last = true, hide = true)]
    line: Vec<String>,
}

pub async fn run(args: Args, mut program: clap::Command, terminal: &Terminal) -> Result<Exit> {
    if !args.line.is_empty() {
        if let Some(partial) = PartialName::at_end_of(&args.line, program) {
            let words = tokio::time::timeout(PATIENCE, partial.fill()).await??;
            terminal.print(words.into_iter().map(|word| word + "\n").collect::<String>())?;
        }
        return Ok(Exit::Done);
    }
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "descheduler", &mut script);
    script.extend(match args.shell {
        Shell::Bash => include_str!("names.bash").bytes(),
        Shell::Zsh => include_str!("names.zsh").bytes(),
        Shell::Fish => include_str!("names.fish").bytes(),
        _ => "".bytes(),
    });
    terminal.print(script)?;
    Ok(Exit::Done)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wanted {
    Node,
    Vm,
    /// Either, perhaps with its kind.
    Subject,
}

/// A name that is being typed.
struct PartialName {
    wanted: Wanted,
    /// What its word has before it, such as `--drain=n1,`.
    lead: String,
    typed: String,
    namespace: Option<String>,
    connection: Connection,
}

impl PartialName {
    /// `None` unless a name in a live cluster goes there.
    fn at_end_of(line: &[String], program: clap::Command) -> Option<Self> {
        let mut words: Vec<OsString> = line.iter().map(OsString::from).collect();
        words.last_mut()?.push(CURSOR);
        let words = command_first(&program, words);
        let matches = program.clone().ignore_errors(true).try_get_matches_from(words).ok()?;
        let (name, matches) = matches.subcommand()?;
        if !values(matches, "cluster").is_empty() {
            return None;
        }
        for arg in program.find_subcommand(name)?.get_arguments() {
            let given = values(matches, arg.get_id().as_str());
            let Some(typed) = given.last().and_then(|value| value.strip_suffix(CURSOR)) else { continue };
            let wanted = match (arg.get_value_names()?.first()?.as_str(), &given[..]) {
                ("NODE" | "NODE,...", _) | ("SUBJECT", ["node", _]) => Wanted::Node,
                ("MOVE" | "NAMESPACE/NAME", _) | ("SUBJECT", ["vm", _]) => Wanted::Vm,
                ("SUBJECT", [_]) => Wanted::Subject,
                _ => return None,
            };
            return Some(Self {
                wanted,
                lead: line.last()?.strip_suffix(typed)?.to_owned(),
                typed: typed.to_owned(),
                namespace: values(matches, "namespace").pop().map(str::to_owned),
                connection: Connection::from_arg_matches(matches).ok()?,
            });
        }
        None
    }

    /// The words that could stand there.
    async fn fill(&self) -> Result<BTreeSet<String>> {
        let terminal = Terminal::silent();
        let live = Live::connect(&self.connection, &terminal).await?;
        let mut spellings = Vec::new();
        if self.wanted != Wanted::Vm {
            for node in keys(&live, Kind::Node, "").await.unwrap_or_default() {
                spellings.push(self.of_node(&node.name));
            }
        }
        if self.wanted != Wanted::Node {
            for vm in self.vms(&live).await {
                spellings.push(self.of_vm(&vm));
            }
        }
        Ok(spellings.into_iter().filter_map(|ways| self.choose(ways)).collect())
    }

    /// Running or not. A tenant, who cannot list all, gets those of the context's namespace.
    async fn vms(&self, live: &Live<'_>) -> Vec<Key> {
        let mut vms = Vec::new();
        for kind in [Kind::VirtualMachineInstance, Kind::VirtualMachine] {
            let mut found = keys(live, kind, self.namespace.as_deref().unwrap_or_default()).await;
            if found.is_err() && self.namespace.is_none() {
                found = keys(live, kind, &live.config.default_namespace).await;
            }
            vms.extend(found.unwrap_or_default());
        }
        vms
    }

    fn of_node(&self, name: &str) -> Vec<String> {
        match self.wanted {
            Wanted::Subject => vec![format!("node/{name}"), name.to_owned()],
            _ => vec![name.to_owned()],
        }
    }

    fn of_vm(&self, vm: &Key) -> Vec<String> {
        let mut names = vec![vm.to_string(), vm.name.to_string()];
        if self.namespace.is_some() {
            names.reverse();
        }
        if self.wanted != Wanted::Subject {
            return names;
        }
        names.iter().map(|name| format!("vm/{name}")).chain(names.iter().cloned()).collect()
    }

    /// The first way to write a name that agrees with what is typed. A shell inserts it unquoted.
    fn choose(&self, ways: Vec<String>) -> Option<String> {
        let name = ways.into_iter().find(|name| name.starts_with(&self.typed))?;
        (shell_word(&name) == name).then(|| format!("{}{name}", self.lead))
    }
}

fn values<'m>(matches: &'m ArgMatches, id: &str) -> Vec<&'m str> {
    matches.try_get_raw(id).ok().flatten().into_iter().flatten().filter_map(|value| value.to_str()).collect()
}

async fn keys(live: &Live<'_>, kind: Kind, namespace: &str) -> Result<Vec<Key>, api::Error> {
    let path = api::kind_path(kind, namespace);
    let mut keys = Vec::new();
    let keep = |json: &[u8]| {
        if let Ok(object) = serde_json::from_slice::<Value>(json) {
            keys.push(Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"])));
        }
    };
    api::list(&live.client, &path, keep).await?;
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is offered of the node `n1` and the VM `prod/db`.
    fn offered(line: &str) -> Option<String> {
        let line: Vec<String> = format!("descheduler {line}").split(' ').map(str::to_owned).collect();
        let partial = PartialName::at_end_of(&line, crate::program())?;
        let node = partial.choose(partial.of_node("n1")).filter(|_| partial.wanted != Wanted::Vm);
        let vm = partial.choose(partial.of_vm(&"prod/db".into())).filter(|_| partial.wanted != Wanted::Node);
        Some(node.into_iter().chain(vm).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn names_are_offered_in_the_form_that_their_place_takes() {
        for (line, words) in [
            ("evacuate ", "n1"),
            ("--context a:b evacuate n2 n", "n1"),
            ("plan --drain=n2,n", "--drain=n2,n1"),
            ("plan --fit ", "prod/db"),
            ("explain ", "node/n1 vm/prod/db"),
            ("explain vm/d", "vm/db"),
            ("explain node ", "n1"),
            ("-n prod explain v", "vm/db"),
            ("history pr", "prod/db"),
            ("approve x", ""),
        ] {
            assert_eq!(offered(line).as_deref(), Some(words), "{line}");
        }
    }

    #[test]
    fn no_cluster_is_asked_where_no_live_name_goes() {
        for line in ["", "pl", "plan --po", "plan --policy ", "explain pod ", "explain --cluster dump.json "]
        {
            assert_eq!(offered(line), None, "{line}");
        }
    }
}
