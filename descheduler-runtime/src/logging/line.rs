//! One log line, as klog text or as JSON.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::Value;
use tracing::Level;

pub(super) struct Line<'a> {
    pub level: Level,
    pub v: u8,
    pub file: &'a str,
    pub line: u32,
    pub message: &'a str,
    pub fields: &'a [(&'a str, Value)],
}

impl Line<'_> {
    pub fn text(&self, now: Timestamp, pid: u32) -> String {
        let severity = match self.level {
            Level::ERROR => 'E',
            Level::WARN => 'W',
            _ => 'I',
        };
        let time = now.strftime("%m%d %H:%M:%S%.6f");
        let mut text = format!("{severity}{time} {pid:>7} {}] {}", self.caller(), Value::from(self.message));
        for (key, value) in self.fields {
            let _ = write!(text, " {key}={value}");
        }
        finish(&text)
    }

    pub fn json(&self, now: Timestamp) -> String {
        let milliseconds = now.as_microsecond() as f64 / 1e3;
        let (caller, message) = (Value::from(self.caller()), Value::from(self.message));
        let mut text = format!(r#"{{"ts":{milliseconds},"caller":{caller},"msg":{message}"#);
        // Kubernetes marks an error by leaving its verbosity out.
        if self.level != Level::ERROR {
            let _ = write!(text, r#","v":{}"#, self.v);
        }
        for (key, value) in self.fields {
            let _ = write!(text, ",{}:{value}", Value::from(*key));
        }
        text.push('}');
        finish(&text)
    }

    fn caller(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

/// Escapes the control characters that JSON lets through, so that no text can steer a terminal.
fn finish(text: &str) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        if character.is_control() {
            let _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line<'a>(level: Level, fields: &'a [(&'a str, Value)]) -> Line<'a> {
        Line { level, v: 1, file: "src/act/evict.rs", line: 7, message: "Evicted pod", fields }
    }

    fn now() -> Timestamp {
        "2026-03-04T05:06:07.000089Z".parse().unwrap()
    }

    #[test]
    fn text_has_the_klog_header_and_quotes_only_strings() {
        let fields = [("pod", json!("shop/web")), ("count", json!(3)), ("usage", json!({"cpu": 12}))];
        assert_eq!(
            line(Level::INFO, &fields).text(now(), 1),
            "I0304 05:06:07.000089       1 evict.rs:7] \"Evicted pod\" pod=\"shop/web\" count=3 usage={\"cpu\":12}\n"
        );
    }

    #[test]
    fn json_marks_an_error_by_leaving_out_the_verbosity() {
        let parse = |level| serde_json::from_str::<Value>(&line(level, &[]).json(now())).unwrap();
        assert_eq!(parse(Level::INFO)["v"], 1);
        assert_eq!(
            parse(Level::ERROR),
            json!({"ts": 1772600767000.089, "caller": "evict.rs:7", "msg": "Evicted pod"})
        );
    }

    #[test]
    fn cluster_text_cannot_forge_a_line_or_steer_a_terminal() {
        let fields = [("err\n", json!("a\nE0101 \"b\" \u{1b}[2J \u{9b}2J"))];
        for text in [line(Level::WARN, &fields).text(now(), 1), line(Level::WARN, &fields).json(now())] {
            assert_eq!(text.chars().filter(|c| c.is_control()).collect::<String>(), "\n");
        }
    }
}
