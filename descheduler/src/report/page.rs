//! What a command has to say to a person, whether in a terminal or in a browser.

use std::fmt::{self, Display};

use descheduler_core::plan::Class;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::text::inert;

#[derive(Default)]
pub struct Page {
    pub title: Span,
    /// The answer, in one sentence.
    pub verdict: Span,
    /// What the answer rests on.
    pub facts: Vec<(&'static str, Span)>,
    /// Headline numbers, which only a browser has room for.
    pub figures: Vec<Figure>,
    pub notices: Vec<Span>,
    pub sections: Vec<Section>,
}

impl Page {
    /// `cluster` is its address, or the name of its file.
    pub fn new(title: impl Display, verdict: Span, cluster: &str) -> Self {
        Self {
            title: title.to_string().into(),
            verdict,
            facts: vec![("Cluster", cluster.into())],
            ..Self::default()
        }
    }

    /// Adds a section of one table, unless that has no rows.
    pub fn table(&mut self, title: impl Into<Span>, table: Table) {
        self.section(title, [Block::Table(table)]);
    }

    /// Adds a section, unless it would be empty.
    pub fn section(&mut self, title: impl Into<Span>, blocks: impl IntoIterator<Item = Block>) {
        let has_content = |block: &Block| !matches!(block, Block::Table(table) if table.rows.is_empty());
        let blocks: Vec<Block> = blocks.into_iter().filter(has_content).collect();
        if !blocks.is_empty() {
            self.sections.push(Section { title: title.into(), blocks });
        }
    }
}

pub struct Figure {
    pub label: Span,
    pub value: Span,
    pub detail: Span,
}

pub struct Section {
    pub title: Span,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Text(Span),
    /// To paste into a shell.
    Command(Span),
    Table(Table),
    Group(Group),
    /// Left out in a terminal.
    Pictures(Vec<Picture>),
    /// Left out in a terminal.
    Timeline(Timeline),
    /// Left out in a terminal.
    Chart(Chart),
    /// Left out in a terminal.
    Schedule(Vec<Slot>),
}

/// One of several things that happen one after another.
pub struct Slot {
    pub label: Span,
    /// Its tone is also the bar's.
    pub detail: Span,
    /// In percent of the whole time.
    pub start: f64,
    pub length: f64,
}

/// Things that share a reason.
pub struct Group {
    pub title: Span,
    pub advice: Option<Span>,
    pub table: Table,
}

pub struct Table {
    pub headers: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
    /// How many rows a terminal shows, unless asked for all.
    pub glance: usize,
}

impl Table {
    pub fn new(headers: &[&'static str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { headers: headers.to_vec(), rows: rows.into_iter().collect(), glance: usize::MAX }
    }

    pub fn at_a_glance(self, glance: usize) -> Self {
        Self { glance, ..self }
    }

    /// Drops the columns in which no row has anything.
    pub fn compact(mut self) -> Self {
        for column in (0..self.headers.len()).rev() {
            if self.rows.iter().all(|row| row[column].span.is_empty()) {
                self.headers.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }
}

#[derive(Default)]
pub struct Cell {
    pub span: Span,
    /// The percentages before and after, which a browser draws as a bar.
    pub gauge: Option<(f64, f64)>,
}

impl<T: Into<Span>> From<T> for Cell {
    fn from(span: T) -> Self {
        Self { span: span.into(), gauge: None }
    }
}

/// One measure of every node, before and after.
pub struct Picture {
    pub title: &'static str,
    /// In percent, if the nodes share one.
    pub limit: Option<f64>,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub node: Span,
    pub class: Option<Class>,
    pub class_after: Option<Class>,
    pub before: f64,
    /// `None` where it cannot be predicted.
    pub after: Option<f64>,
}

/// Each host's load over one stretch of time, in runs that stand side by side.
pub struct Timeline {
    pub from: Timestamp,
    pub to: Timestamp,
    /// In percent.
    pub limit: f64,
    pub titles: Vec<&'static str>,
    /// Each with a course for every title.
    pub hosts: Vec<(Span, Vec<Course>)>,
}

pub struct Course {
    /// In percent, at even steps.
    pub load: Vec<u16>,
    pub marks: Vec<Mark>,
}

/// A workload leaves the host, or arrives on it.
pub struct Mark {
    pub time: Timestamp,
    pub arrives: bool,
    pub label: Span,
}

/// Several measures of one subject over one stretch of time.
pub struct Chart {
    pub from: Timestamp,
    /// The time that each value stands for.
    pub step: SignedDuration,
    pub zone: TimeZone,
    /// The start of the step to point out.
    pub focus: Timestamp,
    pub lanes: Vec<Lane>,
    pub marks: Vec<ChartMark>,
}

/// In percent.
pub struct Lane {
    pub title: &'static str,
    pub limit: Option<f64>,
    pub values: Vec<Option<f64>>,
}

/// A migration.
pub struct ChartMark {
    pub time: Timestamp,
    /// Whether it is the subject that moves.
    pub is_own: bool,
    pub label: Span,
}

/// The only way to put text on a page. It holds one line that cannot steer a terminal.
#[derive(Clone, Debug, Default)]
pub struct Span {
    pub tone: Tone,
    text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Muted,
    Cool,
    Good,
    Warn,
    Bad,
}

impl Span {
    pub fn new(tone: Tone, text: impl Display) -> Self {
        Self { tone, text: inert(text) }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_alarming(&self) -> bool {
        matches!(self.tone, Tone::Warn | Tone::Bad)
    }

    /// Each with the space that follows it.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive(' ')
    }

    pub fn width(&self) -> usize {
        self.text.chars().count()
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<String> for Span {
    fn from(text: String) -> Self {
        Self::new(Tone::Plain, text)
    }
}

impl From<&str> for Span {
    fn from(text: &str) -> Self {
        Self::new(Tone::Plain, text)
    }
}
