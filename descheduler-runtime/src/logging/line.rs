//! One log line, as klog text or as JSON. A large cluster's cycle has thousands, so little is allocated.

use std::io::Write;

use jiff::Timestamp;
use serde::Serialize;
use tracing::Level;

use super::Format;

/// Enough for nearly every line.
const USUAL_BYTES: usize = 512;

/// Where and how loudly something is said.
pub(super) struct Head<'a> {
    pub level: Level,
    pub v: u8,
    pub file: &'a str,
    pub line: u32,
}

/// A message and its fields, each as the format writes it.
pub(super) struct Body {
    format: Format,
    message: Vec<u8>,
    fields: Vec<u8>,
}

// Writing to a `Vec` cannot fail.
impl Body {
    pub fn new(format: Format) -> Self {
        Self { format, message: Vec::with_capacity(USUAL_BYTES), fields: Vec::with_capacity(USUAL_BYTES) }
    }

    pub fn set_message(&mut self, message: impl Serialize) {
        self.message.clear();
        let _ = serde_json::to_writer(&mut self.message, &message);
    }

    pub fn add(&mut self, key: &str, value: impl Serialize) {
        let fields = &mut self.fields;
        match self.format {
            Format::Text => [" ", key, "="].iter().for_each(|part| fields.extend(part.as_bytes())),
            Format::Json => {
                fields.push(b',');
                let _ = serde_json::to_writer(&mut *fields, key);
                fields.push(b':');
            }
        }
        let _ = serde_json::to_writer(fields, &value);
    }

    pub fn into_line(self, head: &Head<'_>, now: Timestamp, pid: u32) -> Vec<u8> {
        let mut text = Vec::with_capacity(USUAL_BYTES);
        let (file, line) = (head.file.rsplit('/').next().unwrap_or_default(), head.line);
        let message = if self.message.is_empty() { b"\"\"" } else { self.message.as_slice() };
        match self.format {
            Format::Text => {
                let severity = match head.level {
                    Level::ERROR => 'E',
                    Level::WARN => 'W',
                    _ => 'I',
                };
                let _ =
                    write!(text, "{severity}{} {pid:>7} {file}:{line}] ", now.strftime("%m%d %H:%M:%S%.6f"));
                text.extend(message);
                text.extend(&self.fields);
            }
            Format::Json => {
                let _ = write!(text, r#"{{"ts":{},"caller":"#, now.as_microsecond() as f64 / 1e3);
                let _ = serde_json::to_writer(&mut text, &format_args!("{file}:{line}"));
                text.extend(br#","msg":"#);
                text.extend(message);
                // Kubernetes marks an error by leaving its verbosity out.
                if head.level != Level::ERROR {
                    let _ = write!(text, r#","v":{}"#, head.v);
                }
                text.extend(&self.fields);
                text.push(b'}');
            }
        }
        let mut text = inert(text);
        text.push(b'\n');
        text
    }
}

/// Escapes the control characters that JSON lets through, so that no text can steer a terminal.
fn inert(text: Vec<u8>) -> Vec<u8> {
    // Without an early exit, this reads many bytes at a time.
    if text.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte)) {
        return text;
    }
    let mut escaped = Vec::with_capacity(text.len());
    for character in String::from_utf8_lossy(&text).chars() {
        let _ = match character.is_control() {
            true => write!(escaped, "\\u{:04x}", u32::from(character)),
            false => write!(escaped, "{character}"),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn line(format: Format, level: Level, fields: &[(&str, Value)]) -> String {
        let mut body = Body::new(format);
        body.set_message("Evicted pod");
        fields.iter().for_each(|(key, value)| body.add(key, value));
        let head = Head { level, v: 1, file: "src/act/evict.rs", line: 7 };
        String::from_utf8(body.into_line(&head, "2026-03-04T05:06:07.000089Z".parse().unwrap(), 1)).unwrap()
    }

    #[test]
    fn text_has_the_klog_header_and_quotes_only_strings() {
        let fields = [("pod", json!("shop/web")), ("count", json!(3)), ("usage", json!({"cpu": 12}))];
        assert_eq!(
            line(Format::Text, Level::INFO, &fields),
            "I0304 05:06:07.000089       1 evict.rs:7] \"Evicted pod\" pod=\"shop/web\" count=3 usage={\"cpu\":12}\n"
        );
    }

    #[test]
    fn json_marks_an_error_by_leaving_out_the_verbosity() {
        let parse = |level| {
            serde_json::from_str::<Value>(&line(Format::Json, level, &[("pod", json!("a/b"))])).unwrap()
        };
        assert_eq!(parse(Level::INFO)["v"], 1);
        assert_eq!(
            parse(Level::ERROR),
            json!({"ts": 1772600767000.089, "caller": "evict.rs:7", "msg": "Evicted pod", "pod": "a/b"})
        );
    }

    #[test]
    fn cluster_text_cannot_forge_a_line_or_steer_a_terminal() {
        let fields = [("err\n", json!("a\nE0101 \"b\" \u{1b}[2J \u{9b}2J"))];
        for text in [Format::Text, Format::Json].map(|format| line(format, Level::WARN, &fields)) {
            assert_eq!(text.chars().filter(|c| c.is_control()).collect::<String>(), "\n");
        }
    }
}
