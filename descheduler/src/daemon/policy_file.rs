//! The policy file, reread before each cycle.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;

use descheduler_core::framework::Registry;
use descheduler_core::plan::{Pause, PauseReason};
use descheduler_core::policy::{MAX_POLICY_BYTES, Policy, content_hash};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tracing::{info, warn};

use crate::act::check_plugins;

pub struct PolicyFile {
    path: PathBuf,
    required_hash: Option<String>,
    registry: Registry,
    /// The last text that was valid, and what it means.
    loaded: Option<(String, Rc<Policy>)>,
}

impl PolicyFile {
    pub fn new(path: PathBuf, required_hash: Option<String>, registry: Registry) -> Self {
        Self { path, required_hash, registry, loaded: None }
    }

    pub fn load(&mut self) -> Result<Rc<Policy>, Pause> {
        let file = self.path.display().to_string();
        let invalid =
            |why: String| Pause { reason: PauseReason::InvalidPolicy, message: format!("{file}: {why}") };
        let text = self.read().map_err(|err| invalid(err.to_string()))?;
        if let Some((_, policy)) = self.loaded.as_ref().filter(|(loaded, _)| *loaded == text) {
            return Ok(Rc::clone(policy));
        }
        let hash = content_hash(&text);
        if self.required_hash.as_ref().is_some_and(|required| !required.eq_ignore_ascii_case(&hash)) {
            let message =
                format!("{file} is not the policy that --policy-hash names; waiting for it or for a new pod");
            return Err(Pause { reason: PauseReason::PolicyMismatch, message });
        }
        let policy = Rc::new(Policy::parse(&text, &self.registry).map_err(|err| invalid(err.to_string()))?);
        check_plugins(&policy).map_err(|problem| invalid(problem.to_string()))?;
        info!(v = 1, file, hash, "Loaded the policy");
        for warning in policy.warnings() {
            warn!(file, warning, "Part of the policy has no effect");
        }
        self.loaded = Some((text, Rc::clone(&policy)));
        Ok(policy)
    }

    /// The last valid policy, whatever the file holds now.
    pub fn last_valid(&self) -> Option<Rc<Policy>> {
        self.loaded.as_ref().map(|(_, policy)| Rc::clone(policy))
    }

    /// The hash of the policy that this process runs, or waits for.
    pub fn hash(&self) -> String {
        let loaded = || self.loaded.as_ref().map(|(text, _)| content_hash(text));
        self.required_hash.clone().or_else(loaded).unwrap_or_default()
    }

    pub fn is_unchanged(&self) -> bool {
        self.read().is_ok_and(|text| self.loaded.as_ref().is_some_and(|(loaded, _)| *loaded == text))
    }

    fn read(&self) -> io::Result<String> {
        // A pipe can be read only once.
        if let Some((text, _)) = &self.loaded
            && !self.path.metadata()?.is_file()
        {
            return Ok(text.clone());
        }
        let decoder = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(File::open(&self.path)?);
        let mut text = String::new();
        // Parsing refuses what is longer than the limit.
        decoder.take(MAX_POLICY_BYTES as u64 + 1).read_to_string(&mut text)?;
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: &str =
        "apiVersion: descheduler/v1alpha2\r\nkind: DeschedulerPolicy\r\nmaxNoOfPodsToEvictTotal: 3\r\n";

    fn load(content: &[u8], hash: Option<String>) -> Result<Option<u32>, PauseReason> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let policy = PolicyFile::new(file.path().into(), hash, Registry::default()).load();
        policy.map(|policy| policy.document().max_no_of_pods_to_evict_total).map_err(|pause| pause.reason)
    }

    #[test]
    fn a_policy_reads_the_same_however_an_editor_saved_it() {
        let marked = format!("\u{feff}{POLICY}");
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in [POLICY.as_bytes(), marked.as_bytes(), &utf16] {
            assert_eq!(load(content, Some(content_hash(POLICY))), Ok(Some(3)));
        }
    }

    #[test]
    fn an_evict_plugin_that_cannot_be_called_makes_the_policy_invalid() {
        let mut registry = Registry::default();
        registry.register("Ask", |_: serde_json::Value, _| Ok(crate::plugin::Roles::default().evict(7)));
        let profiles =
            "profiles: [{name: p, pluginConfig: [{name: Ask}], plugins: {evict: {enabled: [Ask]}}}]";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{POLICY}{profiles}")).unwrap();
        let pause = PolicyFile::new(file.path().into(), None, registry).load().err().unwrap();
        assert_eq!(pause.reason, PauseReason::InvalidPolicy);
        assert!(pause.message.contains("profiles[0].plugins.evict.enabled: Ask cannot"), "{}", pause.message);
    }

    #[test]
    fn a_policy_is_never_cut_to_fit_the_limit() {
        let long = format!("{POLICY}#{}\nprotectedNamespaces: [a]", " ".repeat(MAX_POLICY_BYTES));
        assert_eq!(load(long.as_bytes(), None), Err(PauseReason::InvalidPolicy));
    }
}
