//! A page as plain columns, in the manner of kubectl.

use std::io::IsTerminal;

use clap::builder::styling::{self, AnsiColor};

use super::{
    count,
    page::{Block, Page, Span, Table, Tone},
};

/// One long cell should not push every other row's next column off the screen.
const MAX_COLUMN_WIDTH: usize = 64;

#[derive(Clone, Copy)]
pub struct Style {
    has_colour: bool,
}

impl Style {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { has_colour: stream.is_terminal() && !is_unwanted }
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
    let mut screen = Screen { text: String::new(), style, all };
    screen.line(0, &page.verdict);
    screen.gap();
    let facts: Vec<_> =
        page.facts.iter().map(|(label, fact)| (Span::new(Tone::Muted, label), fact)).collect();
    screen.columns(2, &facts.iter().map(|(label, fact)| vec![label, fact]).collect::<Vec<_>>());
    screen.gap();
    for notice in &page.notices {
        let label = if notice.is_alarming() { "Warning" } else { "Note" };
        screen.line(0, &Span::new(notice.tone, format_args!("{label}: {notice}")));
    }
    for section in &page.sections {
        screen.gap();
        screen.line(0, &Span::new(Tone::Strong, &section.title));
        section.blocks.iter().for_each(|block| screen.block(block));
    }
    screen.text.trim_end().to_owned() + "\n"
}

struct Screen {
    text: String,
    style: Style,
    all: bool,
}

impl Screen {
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
            Block::Command(command) => self.line(4, command),
            Block::Table(table) => self.table(2, table, true),
            Block::Group(group) => {
                self.line(2, &group.title);
                self.table(4, &group.table, false);
                if let Some(advice) = &group.advice {
                    self.line(4, &Span::new(Tone::Cool, format_args!("To change that: {advice}")));
                }
                self.gap();
            }
            Block::Pictures(_) => {}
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
        for row in rows {
            let mut line = " ".repeat(indent);
            for (span, width) in row.iter().zip(&widths) {
                line += &self.style.paint(span);
                line += &" ".repeat(width.saturating_sub(span.width()) + 2);
            }
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }
}
