//! Cuts a file into Kubernetes objects: YAML or JSON, lists or several documents.
//!
//! JSON is streamed, so a dump is never held whole.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value, error::Category, value::RawValue};

/// A snapshot's usage is its largest single value.
const MAX_VALUE_BYTES: usize = 256 << 20;
pub const MAX_DEPTH: usize = 64;

pub struct Object<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub json: &'a str,
}

type Sink<'s> = &'s mut dyn FnMut(Object<'_>) -> Result<()>;

pub fn read(text: impl Read, sink: Sink<'_>) -> Result<()> {
    let mut text = BufReader::with_capacity(1 << 16, text);
    let mut start = text.fill_buf()?.iter().filter(|byte| !byte.is_ascii_whitespace());
    // YAML's flow style opens with a brace too, but does not quote its keys.
    match (start.next(), start.next()) {
        (Some(b'{'), Some(b'"') | None) | (Some(b'['), _) => read_json(text, sink),
        _ => read_yaml(text, sink),
    }
}

fn read_json(text: impl Read, sink: Sink<'_>) -> Result<()> {
    let (value_bytes, mut refusal) = (Cell::new(0), None);
    let text = BufReader::with_capacity(1 << 16, Metered { text, value_bytes: &value_bytes });
    let mut json = serde_json::Deserializer::from_reader(text);
    loop {
        let mut document =
            Document { sink: &mut *sink, head: Map::new(), waiting: Vec::new(), is_list: false };
        let streamed = Streamed { document: &mut document, value_bytes: &value_bytes, refusal: &mut refusal };
        json.deserialize_any(streamed).map_err(|error| match (refusal.take(), error.classify()) {
            (Some(refusal), _) => anyhow!("before line {}: {refusal:#}", error.line() + 1),
            (None, Category::Eof) => anyhow!("it is cut off at line {}; save it again", error.line()),
            (None, _) => error.into(),
        })?;
        document.finish()?;
        if json.end().is_ok() {
            return Ok(());
        }
    }
}

fn read_yaml(mut text: impl Read, sink: Sink<'_>) -> Result<()> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_depth: MAX_DEPTH,
        },
        strict_booleans: true,
    };
    for (index, parsed) in serde_saphyr::read_with_options(&mut text, options).enumerate() {
        let YamlDocument { head, items } = parsed.map_err(|error| yaml_error(&error))?;
        let mut document = Document { sink: &mut *sink, head, waiting: Vec::new(), is_list: items.is_some() };
        let taken = items.into_iter().flatten().try_for_each(|Compact(json)| document.item(&json));
        taken.and_then(|()| document.finish()).with_context(|| format!("document {}", index + 1))?;
    }
    Ok(())
}

pub fn yaml_error(error: &serde_saphyr::Error) -> anyhow::Error {
    anyhow!(error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter))
}

/// One object, or a list of them.
struct Document<'s> {
    sink: Sink<'s>,
    /// Everything but `items`.
    head: Map<String, Value>,
    /// Items that take their kind from a list that has not named its own yet.
    waiting: Vec<Box<str>>,
    is_list: bool,
}

impl Document<'_> {
    fn item(&mut self, json: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Type {
            api_version: Option<String>,
            kind: Option<String>,
            items: Option<Vec<Box<RawValue>>>,
        }
        ensure!(json.starts_with('{'), "an item is not an object");
        ensure!(depth(json) <= MAX_DEPTH, "an item is nested deeper than the limit of {MAX_DEPTH} levels");
        let own: Type = serde_json::from_str(json).context("an item has no readable kind")?;
        ensure!(own.items.is_none(), "an item is itself a list; put its items in the outer one");
        let inherited = |key| self.head.get(key).and_then(Value::as_str);
        let api_version = own.api_version.as_deref().or(inherited("apiVersion"));
        let kind = own.kind.as_deref().or(inherited("kind").and_then(|list| list.strip_suffix("List")));
        match (api_version, kind) {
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
        let field = |key| self.head.get(key).and_then(Value::as_str);
        // kubectl writes a list's kind after its items, so YAML that ends early lacks it.
        let cut_off = "it has no kind, so it is cut off or is not from Kubernetes; save it again";
        let kind = field("kind").filter(|kind| !self.is_list || kind.ends_with("List")).context(cut_off)?;
        ensure!(self.waiting.is_empty(), "an item has no apiVersion or kind");
        let api_version = field("apiVersion").with_context(|| format!("the {kind} has no apiVersion"))?;
        (self.sink)(Object { api_version, kind, json: &serde_json::to_string(&self.head)? })
    }
}

/// How deeply valid JSON nests.
fn depth(json: &str) -> usize {
    let (mut bytes, mut depth, mut deepest) = (json.bytes(), 0, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'{' | b'[' => {
                depth += 1;
                deepest = deepest.max(depth);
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
    deepest
}

/// Fails once too much has been read since `value_bytes` was last reset.
struct Metered<'a, R> {
    text: R,
    value_bytes: &'a Cell<usize>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.value_bytes.set(self.value_bytes.get() + count);
        if self.value_bytes.get() > MAX_VALUE_BYTES {
            let limit = MAX_VALUE_BYTES >> 20;
            return Err(io::Error::other(format!("a value is larger than the limit of {limit} MiB")));
        }
        Ok(count)
    }
}

/// Feeds a JSON document, or its array of items, to a [`Document`] while it is parsed.
struct Streamed<'a, 's> {
    document: &'a mut Document<'s>,
    value_bytes: &'a Cell<usize>,
    /// serde's errors hold only text, so ours waits here.
    refusal: &'a mut Option<anyhow::Error>,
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
                self.document.head.insert(key, entries.next_value()?);
            }
        }
        self.value_bytes.set(0);
        Ok(())
    }

    /// A bare array, as `jq .items` leaves.
    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<(), A::Error> {
        self.document.head.extend([("apiVersion".into(), "v1".into()), ("kind".into(), "List".into())]);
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
            if let Err(refusal) = self.0.document.item(item.get()) {
                *self.0.refusal = Some(refusal);
                return Err(de::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes object")]
struct YamlDocument {
    items: Option<Vec<Compact>>,
    #[serde(flatten)]
    head: Map<String, Value>,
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
