//! Reads typed settings from what a user wrote, and says where and why it could not.
//!
//! Unlike plain serde, it knows the path to each value, notices unknown keys whatever the type
//! declares, suggests the nearest valid name, takes `null` for an absent key, and accepts an enum
//! value in any letter case.

mod caps;
pub mod yaml;

use std::{cell::RefCell, fmt};

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde_json::Value;

pub(crate) use self::caps::{is_like_a_cap, refuse_caps};

/// The way from the top of a document to one value, shown as `profiles[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    /// Steps down through `keys`, which are separated by dots.
    pub(crate) fn keys(&self, keys: &str) -> Self {
        keys.split('.').filter(|key| !key.is_empty()).fold(self.clone(), |path, key| path.key(key))
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Key(key) if depth == 0 => write!(f, "{}", key.escape_debug()),
            Step::Key(key) => write!(f, ".{}", key.escape_debug()),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// Something wrong with a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: Path,
    pub message: String,
}

impl Problem {
    /// A problem with the setting at `keys`, such as `thresholds.cpu`; `""` is the whole value.
    pub fn new(keys: &str, message: impl Into<String>) -> Self {
        Self::at(Path::default().keys(keys), message)
    }

    pub(crate) fn at(path: Path, message: impl Into<String>) -> Self {
        Self { path, message: message.into() }
    }

    /// The same problem, seen from a document that holds the value at `parent`.
    pub(crate) fn under(mut self, parent: &Path) -> Self {
        self.path.0.splice(0..0, parent.0.iter().cloned());
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new("", message.to_string())
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::new("", unknown("value", variant, expected.iter().copied()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new("", format!("{field} is required"))
    }
}

/// Words such as `unknown plugin "X"; the nearest valid one is "Y"`. If none is near, it lists them all:
/// whoever wrote `Manual` is not helped by "Automatic".
pub(crate) fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    // Comparing a whole pasted file with each name would be slow and say nothing.
    let name: String = name.chars().take(100).collect();
    let valid: Vec<&str> = valid.into_iter().filter(|valid| !valid.is_empty()).collect();
    match nearest(&name, valid.iter().copied()) {
        Some(nearest) => format!("unknown {what} {name:?}; the nearest valid one is {nearest:?}"),
        None if valid.is_empty() => format!("unknown {what} {name:?}"),
        None => format!("unknown {what} {name:?}; the valid ones are {}", valid.join(", ")),
    }
}

/// The candidate that `name` is likely a slip for: one in four letters may be wrong, or an end may be missing.
pub(crate) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |candidate: &'a str| {
        let lower = candidate.to_lowercase();
        let edits = strsim::osa_distance(&name, &lower);
        let is_shortened = name.len() >= 4
            && 2 * name.len() >= lower.len()
            && (lower.starts_with(&name) || lower.ends_with(&name));
        (edits <= (name.len() / 4).clamp(1, 3) || is_shortened).then_some((edits, candidate))
    };
    candidates.into_iter().filter_map(distance).min().map(|(_, candidate)| candidate)
}

/// Reads `T`, refusing any key that it does not have.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, Problem> {
    let unknown_keys = RefCell::default();
    let read = T::deserialize(Reader { value, path: Path::default(), unknown_keys: &unknown_keys });
    // A misspelt key explains a missing one, so it is reported first.
    unknown_keys.into_inner().into_iter().next().map_or(read, |unknown| Err(unknown.problem))
}

/// A key that the type being read does not have, and what it held.
pub(crate) struct UnknownKey<'v> {
    pub key: &'v str,
    pub value: &'v Value,
    pub problem: Problem,
}

/// Reads `T`, and lists the keys that it does not have.
pub(crate) fn from_value_leniently<T: DeserializeOwned>(
    value: &Value,
) -> Result<(T, Vec<UnknownKey<'_>>), Problem> {
    let unknown_keys = RefCell::default();
    let read = T::deserialize(Reader { value, path: Path::default(), unknown_keys: &unknown_keys })?;
    Ok((read, unknown_keys.into_inner()))
}

struct Reader<'v, 'u> {
    value: &'v Value,
    path: Path,
    unknown_keys: &'u RefCell<Vec<UnknownKey<'v>>>,
}

impl<'v> Reader<'v, '_> {
    fn read<S: DeserializeSeed<'v>>(
        &self,
        seed: S,
        value: &'v Value,
        path: Path,
    ) -> Result<S::Value, Problem> {
        seed.deserialize(Reader { value, path: path.clone(), unknown_keys: self.unknown_keys })
            .map_err(|problem| if problem.path.0.is_empty() { problem.under(&path) } else { problem })
    }

    fn visit_entries<V: Visitor<'v>>(
        &self,
        entries: impl Iterator<Item = (&'v String, &'v Value)>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_map(Children { parent: self, rest: entries, entry: None })
    }
}

impl<'v> de::Deserializer<'v> for Reader<'v, '_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'v>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::Array(items) => {
                visitor.visit_seq(Children { parent: &self, rest: items.iter().enumerate(), entry: None })
            }
            Value::Object(entries) => self.visit_entries(entries.iter(), visitor),
            scalar => scalar.deserialize_any(visitor).map_err(de::Error::custom),
        }
    }

    fn deserialize_struct<V: Visitor<'v>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let entries = match self.value {
            Value::Object(entries) => entries,
            Value::Null => return self.visit_entries(std::iter::empty(), visitor),
            _ => return Err(Problem::new("", format!("expected keys such as {}", fields.join(", ")))),
        };
        let (known, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|(key, _)| fields.contains(&key.as_str()));
        self.unknown_keys.borrow_mut().extend(others.into_iter().map(|(key, value)| UnknownKey {
            key,
            value,
            problem: Problem::at(self.path.key(key), unknown("key", key, fields.iter().copied())),
        }));
        self.visit_entries(known.into_iter().filter(|(_, value)| !value.is_null()), visitor)
    }

    fn deserialize_enum<V: Visitor<'v>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let Value::String(written) = self.value else {
            return self.value.deserialize_enum(name, variants, visitor).map_err(de::Error::custom);
        };
        let variant = variants.iter().copied().find(|variant| variant.eq_ignore_ascii_case(written));
        visitor.visit_enum(variant.unwrap_or(written).into_deserializer())
    }

    fn deserialize_option<V: Visitor<'v>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'v>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'v>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

struct Children<'r, 'v, 'u, I> {
    parent: &'r Reader<'v, 'u>,
    rest: I,
    entry: Option<(&'v String, &'v Value)>,
}

impl<'v, I: Iterator<Item = (usize, &'v Value)>> de::SeqAccess<'v> for Children<'_, 'v, '_, I> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'v>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        self.rest
            .next()
            .map(|(index, item)| self.parent.read(seed, item, self.parent.path.index(index)))
            .transpose()
    }
}

impl<'v, I: Iterator<Item = (&'v String, &'v Value)>> de::MapAccess<'v> for Children<'_, 'v, '_, I> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'v>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        self.entry = self.rest.next();
        self.entry.map(|(key, _)| seed.deserialize(key.as_str().into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'v>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        let (key, value) = self.entry.ok_or_else(|| Problem::new("", "a value has no key"))?;
        self.parent.read(seed, value, self.parent.path.key(key))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    enum Mode {
        Automatic,
        Predictive,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Settings {
        limit: u8,
        #[serde(default)]
        modes: Vec<Mode>,
    }

    fn refusal(value: Value) -> String {
        from_value::<Settings>(&value).unwrap_err().to_string()
    }

    #[test]
    fn takes_null_for_absent_and_enums_in_any_case() {
        assert_eq!(from_value(&json!({"limit": 1, "modes": null})), Ok(Settings { limit: 1, modes: vec![] }));
        let settings = Settings { limit: 1, modes: vec![Mode::Automatic] };
        assert_eq!(from_value(&json!({"limit": 1, "modes": ["AUTOMATIC"]})), Ok(settings));
    }

    #[test]
    fn suggests_only_what_is_near_and_otherwise_lists_the_values() {
        assert_eq!(
            refusal(json!({"limit": 1, "modes": ["Manual"]})),
            r#"modes[0]: unknown value "Manual"; the valid ones are Automatic, Predictive"#
        );
        let keys = ["mode", "profiles", "unsupportedConfigOverrides", "deschedulingIntervalSeconds"];
        for (written, meant) in [
            ("paused", None),
            ("", None),
            ("dry", None),
            ("Mode", Some("mode")),
            ("mdoe", Some("mode")),
            ("profile", Some("profiles")),
            ("intervalSeconds", Some("deschedulingIntervalSeconds")),
        ] {
            assert_eq!(nearest(written, keys), meant, "{written}");
        }
    }

    #[test]
    fn names_the_place_and_the_nearest_valid_name() {
        assert_eq!(
            refusal(json!({"limt": 1})),
            r#"limt: unknown key "limt"; the nearest valid one is "limit""#
        );
        assert_eq!(
            refusal(json!({"limit": 1, "modes": ["Automatic", "Predict"]})),
            r#"modes[1]: unknown value "Predict"; the nearest valid one is "Predictive""#
        );
        assert_eq!(refusal(json!({"limit": -1})), "limit: invalid value: integer `-1`, expected u8");
        assert_eq!(refusal(json!([1])), "expected keys such as limit, modes");
    }
}
