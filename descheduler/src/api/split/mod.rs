//! Cuts a stream of JSON into objects, so that no reply is ever held whole.

mod extent;

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use self::extent::{ARRAY, Extent, OBJECT};

/// Several times the largest object that etcd stores.
const MAX_OBJECT_BYTES: usize = 16 << 20;
const MAX_ENVELOPE_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SplitError {
    #[error("the reply holds a value of more than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the reply was cut off")]
    CutOff,
}

/// Finds only where objects begin and end. Whether they are valid is for their decoder to say.
#[derive(Debug, Default)]
pub struct Splitter {
    /// The text that opens the array of objects, and the depth at which it stands.
    opening: (Vec<u8>, usize),
    in_array: bool,
    /// All that is outside the objects.
    envelope: Vec<u8>,
    envelope_depth: usize,
    /// The start of an object that the last chunk did not finish.
    partial: Vec<u8>,
    object: Extent,
    /// These two are of the envelope.
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    /// For the objects in the array at `key`, which lies `depth` objects deep.
    pub fn array(key: &str, depth: usize) -> Self {
        Self { opening: (format!("\"{key}\":[").into_bytes(), depth + 1), ..Self::default() }
    }

    /// For objects that simply follow each other, as in a watch.
    pub fn sequence() -> Self {
        Self { in_array: true, ..Self::default() }
    }

    /// Hands over each object that ends in `chunk`.
    pub fn feed(&mut self, mut chunk: &[u8], mut on_object: impl FnMut(&[u8])) -> Result<(), SplitError> {
        while let Some(&first) = chunk.first() {
            let opens_object = self.in_array && !self.in_string && first == b'{';
            if !self.object.is_open() && !opens_object {
                self.keep(first)?;
                chunk = &chunk[1..];
                continue;
            }
            let (piece, rest) = chunk.split_at(self.object.read(chunk, OBJECT));
            chunk = rest;
            if self.partial.len() + piece.len() > MAX_OBJECT_BYTES {
                return Err(SplitError::TooLarge(MAX_OBJECT_BYTES));
            }
            if !self.object.is_open() && self.partial.is_empty() {
                on_object(piece);
            } else {
                self.partial.extend_from_slice(piece);
                if !self.object.is_open() {
                    on_object(&self.partial);
                    self.partial.clear();
                }
            }
        }
        Ok(())
    }

    /// The reply without its objects.
    pub fn finish(self) -> Result<Vec<u8>, SplitError> {
        let is_whole = !self.object.is_open() && self.envelope_depth == 0 && !self.in_string;
        is_whole.then_some(self.envelope).ok_or(SplitError::CutOff)
    }

    fn keep(&mut self, byte: u8) -> Result<(), SplitError> {
        if self.envelope.len() >= MAX_ENVELOPE_BYTES {
            return Err(SplitError::TooLarge(MAX_ENVELOPE_BYTES));
        }
        if !self.is_structure(byte) {
            self.envelope.push(byte);
            return Ok(());
        }
        let parts_objects = self.in_array && byte == b',' && self.envelope.last() == Some(&b'[');
        if parts_objects || byte.is_ascii_whitespace() {
            return Ok(());
        }
        self.envelope.push(byte);
        match byte {
            b'{' | b'[' => self.envelope_depth += 1,
            b'}' | b']' => self.envelope_depth = self.envelope_depth.saturating_sub(1),
            _ => return Ok(()),
        }
        self.in_array = self.envelope_depth == self.opening.1 && self.envelope.ends_with(&self.opening.0);
        Ok(())
    }

    /// Steps over `byte`, and tells whether it stands outside every string.
    fn is_structure(&mut self, byte: u8) -> bool {
        match (self.in_string, byte) {
            _ if self.escaped => self.escaped = false,
            (_, b'"') => self.in_string = !self.in_string,
            (true, b'\\') => self.escaped = true,
            (true, _) => {}
            (false, _) => return true,
        }
        false
    }
}

/// An object from the API server with its `managedFields` emptied. They are a third of a pod or more, nothing
/// here reads them, and the decoder would take far longer to step over them.
pub fn without_managed_fields(object: &[u8]) -> Cow<'_, [u8]> {
    // Inside a string the quotes would be escaped, so this can only be a key.
    static KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""managedFields":["#));
    let Some(found) = KEY.find(object) else { return object.into() };
    let (before, from_array) = object.split_at(found + KEY.needle().len() - 1);
    let after = &from_array[Extent::default().read(from_array, ARRAY)..];
    [before, b"[]", after].concat().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn split(
        mut splitter: Splitter,
        text: &[u8],
        chunk: usize,
    ) -> Result<(Vec<Vec<u8>>, Vec<u8>), SplitError> {
        let mut objects = Vec::new();
        for chunk in text.chunks(chunk) {
            splitter.feed(chunk, |object| objects.push(object.to_vec()))?;
        }
        Ok((objects, splitter.finish()?))
    }

    fn parse(text: &[u8]) -> Value {
        serde_json::from_slice(text).unwrap()
    }

    const AWKWARD: &str = r#"[{}\[\]",:\\ é\n]{0,12}"#;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_chunking_gives_the_objects_and_the_envelope(
            texts in prop::collection::vec(AWKWARD, 0..5), note in AWKWARD, chunk in 1..40usize, pretty: bool,
        ) {
            let items: Vec<_> = texts.iter().map(|text| json!({text: [{"items": [{"a": text}]}]})).collect();
            let list = |items| json!({"a": {"items": [{"decoy": note}]}, "items": items, "metadata": {"x": note}});
            let text = if pretty { format!("{:#}", list(items.clone())) } else { list(items.clone()).to_string() };
            let (objects, envelope) = split(Splitter::array("items", 1), text.as_bytes(), chunk).unwrap();
            prop_assert_eq!(objects.iter().map(|object| parse(object)).collect::<Vec<_>>(), items);
            prop_assert_eq!(parse(&envelope), list(vec![]));
        }

        #[test]
        fn only_the_managed_fields_are_dropped(note in AWKWARD, field in AWKWARD) {
            let decoy = format!(r#"{note}"managedFields":[{note}"#);
            let pod = |fields| json!({"metadata": {"annotations": {"a": decoy}, "managedFields": fields}, "spec": [note]});
            let whole = pod(json!([{"fieldsV1": {field: [{}]}}, {"manager": note}])).to_string();
            prop_assert_eq!(parse(&without_managed_fields(whole.as_bytes())), pod(json!([])));
        }

        #[test]
        fn garbage_never_panics(text in r#"(\{"items":\[)?[{}\[\]",:\\a]{0,40}"#, chunk in 1..9usize) {
            for splitter in [Splitter::array("items", 1), Splitter::sequence()] {
                if let Ok((objects, _)) = split(splitter, text.as_bytes(), chunk) {
                    let are_braced = objects.iter().all(|object| object.starts_with(b"{") && object.ends_with(b"}"));
                    prop_assert!(are_braced);
                }
            }
        }
    }

    #[test]
    fn a_reply_cut_anywhere_is_noticed() {
        let text = br#"{"items":[{"a":"}"},{"b":1}],"metadata":{}}"#;
        for end in 1..text.len() {
            assert_eq!(split(Splitter::array("items", 1), &text[..end], 7), Err(SplitError::CutOff), "{end}");
        }
    }

    #[test]
    fn a_watch_is_a_sequence_with_nothing_around_it() {
        let (objects, envelope) = split(Splitter::sequence(), b"{\"a\":1}\n{\"b\":{}}\n", 3).unwrap();
        assert_eq!((objects.len(), envelope.len()), (2, 0));
    }

    #[test]
    fn an_endless_object_is_refused() {
        let text = [br#"{"a":""#.as_slice(), &vec![b'x'; MAX_OBJECT_BYTES]].concat();
        assert_eq!(split(Splitter::sequence(), &text, 1 << 20), Err(SplitError::TooLarge(MAX_OBJECT_BYTES)));
    }
}
