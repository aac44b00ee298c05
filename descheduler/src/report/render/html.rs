//! A page as one HTML file, which runs no script and makes no request.

use askama::Template;
use descheduler_core::plan::Class;

use crate::report::{
    page::{Bar, Block, Page, Picture, Span, Table, Tone},
    text::count,
};

/// Up to this many nodes, each bar has room for its number, and for its name if that is turned on its side.
const MAX_LABELLED: usize = 48;
/// With more than this, before and after no longer fit side by side.
const MAX_SIDE_BY_SIDE: usize = 26;
/// About as many letters as fit across a panel.
const PANEL_LETTERS: usize = 72;
/// Where bars have no names, this many of the highest are named under them.
const NAMED_HIGHEST: usize = 3;
const LONGEST_WORD: usize = 36;
/// The rows of a table that show before it is unfolded.
const FOLD: usize = 15;

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    page: &'a Page,
    links: Links<'a>,
    version: &'static str,
}

#[derive(Template)]
#[template(path = "report.html", block = "body")]
struct Body<'a> {
    page: &'a Page,
    links: Links<'a>,
}

/// Gives the address, if any, that the text of a cell leads to.
struct Links<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Links<'_> {
    fn of(&self, span: &Span) -> Option<String> {
        (self.0)(&span.to_string())
    }
}

pub fn render(page: &Page) -> askama::Result<String> {
    Html { page, links: Links(&|_| None), version: env!("CARGO_PKG_VERSION") }.render()
}

/// What comes under the heading, for the console.
pub fn body(page: &Page, link: &dyn Fn(&str) -> Option<String>) -> askama::Result<String> {
    Body { page, links: Links(link) }.render()
}

impl Span {
    pub fn class(&self) -> &'static str {
        match self.tone {
            Tone::Plain => "plain",
            Tone::Strong => "strong",
            Tone::Muted => "muted",
            Tone::Cool => "cool",
            Tone::Good => "good",
            Tone::Warn => "warn",
            Tone::Bad => "bad",
        }
    }

    /// Whether it may wrap, as a name should not.
    fn is_prose(&self) -> bool {
        self.width() > 24 && self.words().nth(1).is_some()
    }

    /// Whether one of its words must break, as it would push the other columns away.
    fn has_long_word(&self) -> bool {
        self.words().any(|word| word.chars().count() > LONGEST_WORD)
    }
}

impl Table {
    fn fold(&self) -> usize {
        let fold = self.glance.min(FOLD);
        if self.rows.len() <= fold + 3 { self.rows.len() } else { fold }
    }

    fn folded(&self) -> String {
        count(self.rows.len() - self.fold(), "more row")
    }
}

/// One half of a picture. Heights are percentages of the panel.
struct Panel<'a> {
    title: &'static str,
    columns: Vec<Column<'a>>,
    /// The load at the panel's top edge.
    ceiling: f64,
    /// The lowest, mean and highest load, if all are known.
    range: Option<[f64; 3]>,
    limit: Option<f64>,
    is_labelled: bool,
}

struct Column<'a> {
    node: &'a Span,
    /// Its name, less a domain that all nodes share.
    label: String,
    class: &'static str,
    load: f64,
    is_known: bool,
}

impl Picture {
    fn panels(&self) -> [Panel<'_>; 2] {
        [
            self.panel("Before", |bar| Some(bar.before), |bar| bar.class),
            self.panel("After", |bar| bar.after, |bar| bar.class_after),
        ]
    }

    fn panel(
        &self,
        title: &'static str,
        load: fn(&Bar) -> Option<f64>,
        class: fn(&Bar) -> Option<Class>,
    ) -> Panel<'_> {
        let mut columns: Vec<Column<'_>> = (self.bars.iter().zip(self.labels()))
            .map(|(bar, label)| Column {
                node: &bar.node,
                label,
                class: match class(bar) {
                    Some(Class::Overutilized) => "over",
                    Some(Class::Underutilized) => "under",
                    Some(Class::Appropriate) | None => "even",
                },
                load: load(bar).unwrap_or(bar.before),
                is_known: load(bar).is_some(),
            })
            .collect();
        let is_labelled = columns.len() <= MAX_LABELLED;
        if is_labelled {
            // So that worker-2 comes before worker-10.
            columns.sort_by_key(|column| column.label.len());
        } else {
            columns.sort_by(|a, b| b.load.total_cmp(&a.load).then(b.class.cmp(a.class)));
        }
        let loads = || columns.iter().map(|column| column.load);
        let mean = loads().sum::<f64>() / columns.len() as f64;
        let range = [loads().fold(f64::MAX, f64::min), mean, loads().fold(0.0, f64::max)];
        let highest =
            self.bars.iter().map(|bar| bar.after.unwrap_or(0.0).max(bar.before)).fold(100.0, f64::max);
        let range = columns.iter().all(|column| column.is_known).then_some(range);
        Panel {
            title,
            columns,
            ceiling: (highest / 20.0).ceil() * 20.0,
            range,
            limit: self.limit,
            is_labelled,
        }
    }

    fn labels(&self) -> Vec<String> {
        let names: Vec<String> = self.bars.iter().map(|bar| bar.node.to_string()).collect();
        let domain =
            names.first().and_then(|name| name.find('.').map(|dot| &name[dot..])).unwrap_or_default();
        let short = names.iter().map(|name| name.strip_suffix(domain).map(str::to_owned));
        short.collect::<Option<_>>().unwrap_or_else(|| names.clone())
    }

    fn is_classed(&self) -> bool {
        self.bars.iter().any(|bar| bar.class.is_some())
    }
}

fn are_wide(pictures: &[Picture]) -> bool {
    pictures.iter().any(|picture| (MAX_SIDE_BY_SIDE + 1..=MAX_LABELLED).contains(&picture.bars.len()))
}

impl Panel<'_> {
    fn height(&self, load: &f64) -> String {
        format!("{:.1}", (100.0 * load / self.ceiling).clamp(0.0, 100.0))
    }

    /// Whether the names must be turned on their side.
    fn is_dense(&self) -> bool {
        let longest = self.columns.iter().map(|column| column.label.chars().count()).max().unwrap_or(0);
        self.is_labelled && longest.max(5) * self.columns.len() > PANEL_LETTERS
    }

    fn highest(&self) -> String {
        let named = self.columns.iter().take(NAMED_HIGHEST).map(|column| match column.is_known {
            true => format!("{} ({}%)", column.label, column.load.round()),
            false => column.label.clone(),
        });
        named.collect::<Vec<_>>().join(", ")
    }

    /// Bars too thin to tell apart are drawn as one area.
    fn bar_width(&self) -> &'static str {
        if self.columns.len() <= 100 { ".8" } else { "1" }
    }
}

/// The part of a gauge that stays, and the part that comes or goes, as widths in percent.
fn gauge_parts((before, after): &(f64, f64)) -> (String, String, &'static str) {
    let (low, high) = (before.min(*after).clamp(0.0, 100.0), before.max(*after).clamp(0.0, 100.0));
    (format!("{low:.0}"), format!("{:.0}", high - low), if after > before { "comes" } else { "goes" })
}
