use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer};

use super::{Name, read_name};

/// An object's labels, sorted by key and cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub(crate) Arc<[(Name, Name)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0.binary_search_by(|(known, _)| (**known).cmp(key)).ok().map(|index| &self.0[index].1)
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| **found == *value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub(crate) fn with_prefix(&self, prefix: &str) -> impl Iterator<Item = (&Name, &Name)> {
        let start = self.0.partition_point(|(key, _)| **key < *prefix);
        self.0[start..]
            .iter()
            .take_while(move |(key, _)| key.starts_with(prefix))
            .map(|(key, value)| (key, value))
    }
}

/// Of two values for one key, the later wins.
impl FromIterator<(Name, Name)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Name, Name)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect::<BTreeMap<_, _>>().into_iter().collect())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(transparent)]
        struct Text(#[serde(deserialize_with = "read_name")] Name);

        let pairs: Option<BTreeMap<Text, Text>> = Option::deserialize(deserializer)?;
        Ok(Self(pairs.unwrap_or_default().into_iter().map(|(key, value)| (key.0, value.0)).collect()))
    }
}
