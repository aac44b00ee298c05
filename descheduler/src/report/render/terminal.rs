//! A page as plain columns, in the manner of kubectl.

use std::{io::IsTerminal, os::fd::AsFd};

use clap::builder::styling::{self, AnsiColor};

use crate::report::{
    page::{Block, Page, Span, Table, Tone},
    text::count,
};

/// One long cell should not push every other row's next column off the screen.
const MAX_COLUMN_WIDTH: usize = 64;
/// With less room than this, a long last column goes under its row.
const MIN_PROSE_WIDTH: usize = 36;

#[derive(Clone, Copy)]
pub struct Style {
    has_colour: bool,
    /// `None` in a pipe, where a row stays on one line.
    width: Option<usize>,
}

impl Style {
    pub fn of(stream: &(impl IsTerminal + AsFd)) -> Self {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let width = terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into());
        Self { has_colour: stream.is_terminal() && !is_unwanted, width }
    }

    pub fn paint(self, span: &Span) -> String {
        let plain = styling::Style::new();
        let style = match span.tone {
            _ if !self.has_colour => plain,
            Tone::Plain => plain,
            Tone::Strong => plain.bold(),
            Tone::Muted => plain.dimmed(),
            Tone::Cool => AnsiColor::Cyan.on_default(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warn => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{span}{style:#}")
    }
}

pub fn render(page: &Page, style: Style, all: bool) -> String {
    let mut printer = Printer { text: String::new(), style, all };
    printer.line(0, &page.verdict);
    printer.gap();
    let facts: Vec<_> =
        page.facts.iter().map(|(label, fact)| (Span::new(Tone::Muted, label), fact)).collect();
    printer.columns(2, &facts.iter().map(|(label, fact)| vec![label, fact]).collect::<Vec<_>>());
    printer.gap();
    for notice in &page.notices {
        let label = if notice.is_alarming() { "Warning" } else { "Note" };
        printer.line(0, &Span::new(notice.tone, format_args!("{label}: {notice}")));
    }
    let is_text = |block: &Block| {
        !matches!(block, Block::Pictures(_) | Block::Timeline(_) | Block::Chart(_) | Block::Schedule(_))
    };
    for section in page.sections.iter().filter(|section| section.blocks.iter().any(is_text)) {
        printer.gap();
        printer.line(0, &Span::new(Tone::Strong, &section.title));
        section.blocks.iter().for_each(|block| printer.block(block));
    }
    printer.text.trim_end().to_owned() + "\n"
}

struct Printer {
    text: String,
    style: Style,
    all: bool,
}

impl Printer {
    fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    fn line(&mut self, indent: usize, span: &Span) {
        self.columns(indent, &[vec![span]]);
    }

    fn block(&mut self, block: &Block) {
        match block {
            Block::Text(text) => self.line(2, text),
            // Never wrapped, so that it can be pasted.
            Block::Command(command) => self.text += &format!("    {command}\n"),
            Block::Table(table) => self.table(2, table, true),
            Block::Group(group) => {
                self.line(2, &group.title);
                self.table(4, &group.table, false);
                if let Some(advice) = &group.advice {
                    self.line(4, &Span::new(Tone::Cool, format_args!("To change that: {advice}")));
                }
                self.gap();
            }
            Block::Pictures(_) | Block::Timeline(_) | Block::Chart(_) | Block::Schedule(_) => {}
        }
    }

    fn table(&mut self, indent: usize, table: &Table, has_headers: bool) {
        // A line that says "1 more" would take the room of that one.
        let is_whole = self.all || table.rows.len() <= table.glance.saturating_add(1);
        let (shown, hidden) = table.rows.split_at(if is_whole { table.rows.len() } else { table.glance });
        let headers: Vec<_> =
            table.headers.iter().map(|it| Span::new(Tone::Muted, it.to_uppercase())).collect();
        let headers = has_headers.then(|| headers.iter().collect());
        let rows = shown.iter().map(|row| row.iter().map(|cell| &cell.span).collect());
        self.columns(indent, &headers.into_iter().chain(rows).collect::<Vec<_>>());
        if !hidden.is_empty() {
            let more = format!("... and {}; --all lists them", count(hidden.len(), "more row"));
            self.line(indent, &Span::new(Tone::Muted, more));
        }
    }

    fn columns(&mut self, indent: usize, rows: &[Vec<&Span>]) {
        let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
        for (column, span) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            widths[column] = span.width().min(MAX_COLUMN_WIDTH).max(widths[column]);
        }
        for (last, others) in rows.iter().filter_map(|row| row.split_last()) {
            let (mut line, mut start) = (" ".repeat(indent), indent);
            for (span, &width) in others.iter().zip(&widths) {
                line += &self.style.paint(span);
                line += &" ".repeat(width.saturating_sub(span.width()) + 2);
                start += width.max(span.width()) + 2;
            }
            let room = |start| self.style.width.map_or(usize::MAX, |width| width.saturating_sub(start));
            if !others.is_empty() && room(start) < last.width().min(MIN_PROSE_WIDTH) {
                start = indent + 4;
                line = format!("{}\n{}", line.trim_end(), " ".repeat(start));
            }
            let parts: Vec<_> = wrap(last, room(start)).iter().map(|part| self.style.paint(part)).collect();
            line += &parts.join(&format!("\n{}", " ".repeat(start)));
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }
}

/// Breaks only between words, so that a name can still be copied.
fn wrap(span: &Span, width: usize) -> Vec<Span> {
    let mut lines: Vec<String> = Vec::new();
    for word in span.words() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.trim_end().chars().count() <= width => *line += word,
            _ => lines.push(word.to_owned()),
        }
    }
    lines.iter().map(|line| Span::new(span.tone, line.trim_end())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row_on(width: Option<usize>) -> String {
        let mut printer =
            Printer { text: String::new(), style: Style { has_colour: false, width }, all: false };
        let row = ["vm/prod/db".into(), "worker-1 is hot, and the move takes its CPU from 85% to 65%".into()];
        printer.columns(2, &[row.iter().collect()]);
        printer.text
    }

    #[test]
    fn a_long_last_column_wraps_beside_or_under_its_row() {
        assert_eq!(
            row_on(None),
            "  vm/prod/db  worker-1 is hot, and the move takes its CPU from 85% to 65%\n"
        );
        assert_eq!(
            row_on(Some(57)),
            "  vm/prod/db  worker-1 is hot, and the move takes its CPU\n              from 85% to 65%\n"
        );
        assert_eq!(
            row_on(Some(41)),
            "  vm/prod/db\n      worker-1 is hot, and the move takes\n      its CPU from 85% to 65%\n"
        );
    }
}
