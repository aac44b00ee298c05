//! From a policy's text to its [`Document`], and from a problem back to its line.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::{Document, KIND};
use crate::strict::{self, Path, Problem, Step, UnknownKey, yaml};

/// As much as a ConfigMap holds.
pub const MAX_POLICY_BYTES: usize = 1 << 20;

/// Keys that narrow what is evicted. Ignoring a stray one would evict more than its author meant.
const NARROWING_KEYS: [&str; 12] = [
    "defaultAutomation",
    "failoverHosts",
    "pausedUntil",
    "windows",
    "namespaces",
    "evictableNamespaces",
    "protectedNamespaces",
    "labelSelector",
    "namespaceLabelSelector",
    "nodeSelector",
    "include",
    "exclude",
];

/// Why a policy cannot be used, and where. It does not know the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct PolicyError {
    pub line: Option<u64>,
    pub problem: Problem,
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        self.problem.fmt(f)
    }
}

pub(super) struct PolicyText<'t> {
    text: &'t str,
    /// Which of the file's documents is the policy.
    position: usize,
    value: Value,
}

impl<'t> PolicyText<'t> {
    pub fn read(text: &'t str) -> Result<Self, PolicyError> {
        let refuse = |line, message: String| PolicyError { line, problem: Problem::new("", message) };
        if text.len() > MAX_POLICY_BYTES {
            return Err(refuse(None, "the policy is larger than the limit of 1 MiB".to_owned()));
        }
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, yaml::small())
            .map_err(|error| refuse(error.location().map(|at| at.line()), yaml::describe(&error)))?;
        let alone = documents.len() == 1;
        let mut policies =
            documents.into_iter().enumerate().filter(|(_, value)| alone || value["kind"] == KIND);
        match (policies.next(), policies.next()) {
            (Some((position, value)), None) => Ok(Self { text, position, value }),
            (None, _) => Err(refuse(None, format!("there is no {KIND} in it"))),
            (_, Some((second, _))) => {
                let line = line_of(text, second, &Path::default().key("kind"));
                Err(refuse(line, format!("there is more than one {KIND}; keep one")))
            }
        }
    }

    /// The document, and a warning for each key that it ignores.
    pub fn document(&self) -> Result<(Document, Vec<Problem>), Problem> {
        let (document, mut ignored) = strict::from_value_leniently::<Document>(&self.value)?;
        // `kubectl` habits leave a name on it, which says nothing about evictions.
        strict::refuse_caps(&self.value["metadata"], "metadata")?;
        ignored.retain(|unknown| unknown.problem.path != Path::default().key("metadata"));
        let judge = |UnknownKey { key, value, mut problem }| {
            let is_in_window = problem.path.0.starts_with(&Path::default().key("windows").0);
            if let Some(narrowing) = narrowing_key(key, value).or(is_in_window.then_some(key)) {
                problem.message +=
                    &format!("; {narrowing} has no effect here, so more would be evicted than it says");
                return Err(problem);
            }
            problem.message += "; it is ignored";
            Ok(problem)
        };
        Ok((document, ignored.into_iter().map(judge).collect::<Result<_, _>>()?))
    }

    pub fn locate(&self, problem: Problem) -> PolicyError {
        PolicyError { line: line_of(self.text, self.position, &problem.path), problem }
    }

    pub fn locate_all(&self, problems: Vec<Problem>) -> Vec<String> {
        let outline = (!problems.is_empty()).then(|| Outline::of(self.text, self.position)).flatten();
        let locate = |problem: Problem| PolicyError {
            line: outline.as_ref().and_then(|found| found.line(&problem.path)),
            problem,
        };
        problems.into_iter().map(|problem| locate(problem).to_string()).collect()
    }
}

/// A narrowing key that `key` is, nearly is, or holds at any depth.
fn narrowing_key<'v>(key: &'v str, value: &'v Value) -> Option<&'v str> {
    if strict::is_like_a_cap(key) {
        return Some(key);
    }
    let alike = |known: &&str| {
        key.len() < 64 && strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase()) <= 2
    };
    NARROWING_KEYS.into_iter().find(alike).or_else(|| match value {
        Value::Object(entries) => entries.iter().find_map(|(key, value)| narrowing_key(key, value)),
        Value::Array(items) => items.iter().find_map(|item| narrowing_key("", item)),
        _ => None,
    })
}

/// The line of the value at `path` in a text's `document`th document, or of its nearest parent there.
pub fn line_of(text: &str, document: usize, path: &Path) -> Option<u64> {
    Outline::of(text, document)?.line(path)
}

/// A document's shape, with the line of each key and item.
struct Outline(Vec<(Step, u64, Outline)>);

impl Outline {
    fn of(text: &str, document: usize) -> Option<Self> {
        serde_saphyr::from_multiple_with_options::<Self>(text, yaml::small()).ok()?.into_iter().nth(document)
    }

    fn line(&self, path: &Path) -> Option<u64> {
        let (mut outline, mut found) = (self, None);
        for wanted in &path.0 {
            let Some((_, line, inner)) = outline.0.iter().find(|(step, ..)| step == wanted) else { break };
            (outline, found) = (inner, Some(*line));
        }
        found
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

macro_rules! leaves {
    ($($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((Step::Index(self.0.len()), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((Step::Key(key.value), key.referenced.line(), value));
        }
        Ok(self)
    }
}
