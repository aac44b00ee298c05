//! Cuts a file into Kubernetes objects: YAML or JSON, lists or several documents.
//!
//! JSON is streamed, so a dump is never held whole.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use anyhow::{Context, Result, bail, ensure};
use descheduler_core::strict::yaml::{self, MAX_DEPTH};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{MAX_VALUE_BYTES, is_json, json_error, too_large, yaml_error};

/// An object, or what is left of a list without its items.
pub struct Object<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub json: &'a str,
}

type Sink<'s> = &'s mut dyn FnMut(Object<'_>) -> Result<()>;

/// Whether a file shows that it was not cut off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It closes a list.
    Marked,
    /// It could have gone on.
    Unmarked,
}

pub fn read(text: impl Read, sink: Sink<'_>) -> Result<Ending> {
    let mut text = BufReader::with_capacity(1 << 16, text);
    ensure!(!text.fill_buf()?.is_empty(), "it is empty");
    if is_json(text.fill_buf()?) { read_json(text, sink) } else { read_yaml(text, sink) }
}

fn read_json(text: impl Read, sink: Sink<'_>) -> Result<Ending> {
    let (value_bytes, mut refusal) = (Cell::new(0), None);
    let text = BufReader::with_capacity(1 << 16, Metered { text, value_bytes: &value_bytes });
    let mut json = serde_json::Deserializer::from_reader(text);
    loop {
        let mut document = Document::new(sink);
        let streamed = Streamed { document: &mut document, value_bytes: &value_bytes, refusal: &mut refusal };
        json.deserialize_any(streamed).map_err(|error| match refusal.take() {
            Some(refusal) => refusal.context(format!("near line {}", error.line())),
            None => json_error(error),
        })?;
        let ending = if document.is_list { Ending::Marked } else { Ending::Unmarked };
        document.finish()?;
        if json.end().is_ok() {
            return Ok(ending);
        }
    }
}

fn read_yaml(mut file: impl Read, sink: Sink<'_>) -> Result<Ending> {
    // What its aliases may expand to goes by its length.
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    // The parser's limits start afresh with each document, so the whole has one of its own.
    let mut room = yaml::expanded_bytes(text.len());
    let sink = &mut |object: Object<'_>| {
        room = room.checked_sub(object.json.len()).context(yaml::EXPANDS_TOO_FAR)?;
        sink(object)
    };
    for (index, parsed) in serde_saphyr::read_with_options(&mut &*text, yaml::large(text.len())).enumerate() {
        let YamlDocument { head, items } = parsed.map_err(yaml_error)?;
        let mut document = Document { is_list: items.is_some(), ..Document::new(sink) };
        let take = || {
            head.into_iter().try_for_each(|(key, value)| document.field(key, to_raw_value(&value)?))?;
            items.into_iter().flatten().try_for_each(|Compact(json)| document.item(&json))?;
            document.finish()
        };
        take().with_context(|| format!("document {}", index + 1))?;
    }
    Ok(yaml_ending(&text))
}

/// YAML has no closing bracket, but kubectl writes a list's kind after its items.
fn yaml_ending(text: &[u8]) -> Ending {
    let mut lines = text.rsplit(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
    match lines.find(|line| line.starts_with(b"kind:") || line.starts_with(b"items:")) {
        Some(line) if line.ends_with(b"List") => Ending::Marked,
        _ => Ending::Unmarked,
    }
}

/// One object, or a list of them.
struct Document<'s> {
    sink: Sink<'s>,
    /// Everything but `items`.
    head: BTreeMap<String, Box<RawValue>>,
    /// Items that take their kind from a list that has not named its own yet.
    waiting: Vec<Box<str>>,
    is_list: bool,
}

impl<'s> Document<'s> {
    fn new(sink: Sink<'s>) -> Self {
        Self { sink, head: BTreeMap::new(), waiting: Vec::new(), is_list: false }
    }

    fn field(&mut self, key: String, value: Box<RawValue>) -> Result<()> {
        check_depth(value.get())?;
        self.head.insert(key, value);
        Ok(())
    }

    fn text(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.head.get(key)?.get()).ok()
    }

    fn item(&mut self, json: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Type {
            api_version: Option<String>,
            kind: Option<String>,
            items: Option<Vec<Box<RawValue>>>,
        }
        ensure!(json.starts_with('{'), "an item is not an object");
        check_depth(json)?;
        let own: Type = serde_json::from_str(json).context("an item has no readable kind")?;
        ensure!(own.items.is_none(), "an item is itself a list; put its items in the outer one");
        let api_version = own.api_version.or_else(|| self.text("apiVersion"));
        let kind = own.kind.or_else(|| Some(self.text("kind")?.strip_suffix("List")?.to_owned()));
        match (api_version.as_deref(), kind.as_deref()) {
            (_, Some("")) => bail!("an item has no kind"),
            (Some(api_version), Some(kind)) => (self.sink)(Object { api_version, kind, json }),
            _ => {
                self.waiting.push(json.into());
                Ok(())
            }
        }
    }

    fn finish(mut self) -> Result<()> {
        for json in std::mem::take(&mut self.waiting) {
            self.item(&json)?;
        }
        // kubectl writes a list's kind after its items, so YAML that ends early lacks it.
        let cut_off = "it has no kind, so it is cut off or is not from Kubernetes; save it again";
        let kind =
            self.text("kind").filter(|kind| !self.is_list || kind.ends_with("List")).context(cut_off)?;
        ensure!(self.waiting.is_empty(), "an item has no apiVersion or kind");
        let api_version = self.text("apiVersion").with_context(|| format!("the {kind} has no apiVersion"))?;
        (self.sink)(Object {
            api_version: &api_version,
            kind: &kind,
            json: &serde_json::to_string(&self.head)?,
        })
    }
}

/// `json` must be valid.
fn check_depth(json: &str) -> Result<()> {
    let (mut bytes, mut depth) = (json.bytes(), 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'{' | b'[' => {
                depth += 1;
                ensure!(depth <= MAX_DEPTH, "a value is nested deeper than the limit of {MAX_DEPTH} levels");
            }
            b'}' | b']' => depth -= 1,
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Fails once too much has been read since `value_bytes` was last reset.
struct Metered<'a, R> {
    text: R,
    value_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.value_bytes.set(self.value_bytes.get() + count as u64);
        if self.value_bytes.get() > MAX_VALUE_BYTES {
            return Err(too_large("a value", MAX_VALUE_BYTES));
        }
        Ok(count)
    }
}

/// Feeds a JSON document, or its array of items, to a [`Document`] while it is parsed.
struct Streamed<'a, 's> {
    document: &'a mut Document<'s>,
    value_bytes: &'a Cell<u64>,
    /// serde's errors hold only text, so ours waits here.
    refusal: &'a mut Option<anyhow::Error>,
}

impl Streamed<'_, '_> {
    fn pass<E: de::Error>(&mut self, taken: Result<()>) -> Result<(), E> {
        taken.map_err(|refusal| E::custom(self.refusal.insert(refusal)))
    }
}

impl<'de> Visitor<'de> for Streamed<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kubernetes objects")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            if key == "items" {
                entries.next_value_seed(&mut self)?;
            } else {
                let taken = self.document.field(key, entries.next_value()?);
                self.pass(taken)?;
            }
        }
        self.value_bytes.set(0);
        Ok(())
    }

    /// A bare array, as `jq .items` leaves.
    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<(), A::Error> {
        for (key, value) in [("apiVersion", "v1"), ("kind", "List")] {
            self.document.head.insert(key.to_owned(), to_raw_value(value).map_err(de::Error::custom)?);
        }
        self.document.is_list = true;
        Items(&mut self).visit_seq(items)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Streamed<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<(), D::Error> {
        self.document.is_list = true;
        items.deserialize_any(Items(self))
    }
}

struct Items<'i, 'a, 's>(&'i mut Streamed<'a, 's>);

impl<'de> Visitor<'de> for Items<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of items")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.0.value_bytes.set(0);
            let taken = self.0.document.item(item.get());
            self.0.pass(taken)?;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes object")]
struct YamlDocument {
    items: Option<Vec<Compact>>,
    #[serde(flatten)]
    head: BTreeMap<String, Value>,
}

/// An item as JSON text, which takes a fraction of the memory of its tree.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Compact(Box<str>);

impl From<Value> for Compact {
    fn from(mut item: Value) -> Self {
        if let Some(Value::Object(metadata)) = item.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        Self(item.to_string().into())
    }
}
