//! Where log lines go.

use std::cell::RefCell;
use std::io::Write;

/// What a pipe holds on Linux.
const MOST_HELD: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

/// Whole lines, all for one stream.
struct Batch {
    stream: Stream,
    lines: Vec<u8>,
}

thread_local! {
    static BATCH: RefCell<Option<Batch>> = const { RefCell::new(None) };
}

/// Runs `work`, and writes what it logs in few system calls. All of it is out when this returns.
pub fn batched<T>(work: impl FnOnce() -> T) -> T {
    // Replacing a batch drops it, which writes it.
    BATCH.set(Some(Batch { stream: Stream::Stderr, lines: Vec::new() }));
    let result = work();
    BATCH.set(None);
    result
}

pub(super) fn send(stream: Stream, line: &[u8]) {
    BATCH.with_borrow_mut(|batch| match batch {
        Some(batch) => batch.push(stream, line),
        None => stream.write(line),
    });
}

impl Stream {
    fn write(self, lines: &[u8]) {
        // There is nowhere to report that logging failed.
        let _ = match self {
            Self::Stdout => std::io::stdout().write_all(lines),
            Self::Stderr => std::io::stderr().write_all(lines),
        };
    }
}

impl Batch {
    fn push(&mut self, stream: Stream, line: &[u8]) {
        if stream != self.stream || self.lines.len() + line.len() > MOST_HELD {
            self.flush();
        }
        self.stream = stream;
        self.lines.extend_from_slice(line);
    }

    fn flush(&mut self) {
        self.stream.write(&self.lines);
        self.lines.clear();
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.flush();
    }
}
