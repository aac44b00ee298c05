//! Label selectors, in their structured form and as strings.

use std::{fmt, str::FromStr};

use serde::Deserialize;

use super::{Labels, Many, Name};

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Structured")]
pub struct Selector(pub(crate) Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Structured {
    match_labels: Labels,
    match_expressions: Many<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Requirement {
    pub key: Name,
    pub operator: Operator,
    #[serde(default)]
    pub values: Many<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a valid selector requirement")]
pub struct InvalidSelector(String);

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() }
    }

    pub fn equal(key: &str, value: &str) -> Self {
        Self::new(key, Operator::In, [value])
    }

    pub fn absent(key: &str) -> Self {
        Self { key: key.into(), operator: Operator::DoesNotExist, values: Many::default() }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    pub fn accepts(&self, value: Option<&Name>) -> bool {
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    fn is_valid(&self) -> bool {
        let plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let key_is_valid = self.key.splitn(2, '/').all(|part| !part.is_empty() && plain(part));
        let count_is_valid = match self.operator {
            Operator::In | Operator::NotIn => !self.values.is_empty(),
            Operator::Exists | Operator::DoesNotExist => self.values.is_empty(),
            Operator::Gt | Operator::Lt => matches!(&*self.values, [bound] if bound.parse::<i64>().is_ok()),
        };
        key_is_valid && count_is_valid && self.values.iter().all(|value| plain(value))
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Some(key) = text.strip_prefix('!') {
            return Some(Self::absent(key.trim_start()));
        }
        let (key, rest) = text.split_at(text.find([' ', '\t', '!', '=', '<', '>']).unwrap_or(text.len()));
        let rest = rest.trim_start();
        if rest.is_empty() {
            return Some(Self { operator: Operator::Exists, ..Self::absent(key) });
        }
        for (word, operator) in [("in", Operator::In), ("notin", Operator::NotIn)] {
            if let Some(set) = rest.strip_prefix(word) {
                let values = set.trim_start().strip_prefix('(')?.strip_suffix(')')?;
                return Some(Self::new(key, operator, values.split(',').map(str::trim)));
            }
        }
        [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (">", Operator::Gt),
            ("<", Operator::Lt),
        ]
        .into_iter()
        .find_map(|(sign, operator)| Some(Self::new(key, operator, [rest.strip_prefix(sign)?.trim_start()])))
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks what the API server would check, for a selector that did not pass through it.
    pub fn validate(&self) -> Result<(), InvalidSelector> {
        self.0
            .iter()
            .find(|found| !found.is_valid())
            .map_or(Ok(()), |bad| Err(InvalidSelector(bad.to_string())))
    }

    /// Requirements that only labels with one of a few values meet, by which an index can be searched.
    pub(crate) fn anchors(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().filter(|requirement| requirement.operator == Operator::In)
    }

    /// Adds a requirement on each of `keys`, with the value that `labels` has for it.
    pub(crate) fn narrow(&mut self, keys: &[Name], operator: Operator, labels: &Labels) {
        for key in keys {
            let added = labels.get(key).map(|value| Requirement::new(key, operator, [value.clone()]));
            self.0.extend(added.filter(|added| !self.0.contains(added)));
        }
    }
}

/// Selects whatever has all these labels.
impl From<&Labels> for Selector {
    fn from(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equal(key, value)).collect())
    }
}

impl From<Structured> for Selector {
    fn from(form: Structured) -> Self {
        let mut selector = Self::from(&form.match_labels);
        selector.0.extend(form.match_expressions);
        selector
    }
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let parse = |part: &str| {
            Requirement::parse(part)
                .filter(Requirement::is_valid)
                .ok_or_else(|| InvalidSelector(part.to_owned()))
        };
        parts.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In if self.values.len() == 1 => write!(f, "{key}={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn strings_select_as_in_kubectl() {
        let labels: Labels = [("zone".into(), "a".into()), ("gen".into(), "4".into())].into_iter().collect();
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in
            ["", "zone", "zone = a", "zone==a,gen>3", "zone in (b, a),!gpu", "disk!=ssd", "disk notin(a)"]
        {
            assert!(selects(text), "{text}");
        }
        for text in ["!zone", "zone=", "zone=a,gen<4", "zone notin (a,b)", "disk in (ssd)", "zone>1"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn malformed_strings_are_refused() {
        for text in ["zone: a", "zone=a,", "=a", "zone in a", "zone in (a", "gen>x", "a=b=c", "a b", "!a=b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1024))]

        #[test]
        fn whatever_parses_prints_as_the_same_selector(text in "(a|1|/|é| |,|!|=|<|>|\\(|\\)| in | notin ){0,9}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }
}
