//! Data goes to standard output, and everything else to standard error.

mod list;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{HumanCount, ProgressBar};
use serde::Serialize;

pub use self::list::StreamedList;
use super::Exit;
use crate::report::{
    page::{Page, Span, Tone},
    render::{
        html,
        terminal::{self, Style},
    },
    text::{self, inert_json},
};

#[derive(Debug, clap::Args)]
pub struct Presentation {
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    /// List every row of a long table
    #[arg(long)]
    all: bool,
}

impl Presentation {
    /// `None` if it is for a person.
    pub fn data(&self) -> Option<Data> {
        match self.output {
            Format::Table | Format::Html => None,
            Format::Json => Some(Data::Json),
            Format::Yaml => Some(Data::Yaml),
        }
    }

    pub fn shows_all(&self) -> bool {
        self.all
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
    Html,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Data {
    Json,
    Yaml,
}

/// Whoever reads our output has seen enough, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct PipeClosed;

/// Keeps an exit status that is an answer in itself, whether or not anyone read the output.
pub(super) fn even_unread(printed: Result<()>, exit: Exit) -> Result<Exit> {
    match printed {
        Err(error) if !error.is::<PipeClosed>() => Err(error),
        _ => Ok(exit),
    }
}

pub struct Terminal {
    /// Draws only on a terminal, and only while it has a message.
    spinner: ProgressBar,
    is_silent: bool,
}

impl Terminal {
    pub fn new() -> Self {
        Self { spinner: ProgressBar::new_spinner(), is_silent: false }
    }

    /// For work whose warnings have been given already.
    pub fn silent() -> Self {
        Self { spinner: ProgressBar::hidden(), is_silent: true }
    }

    /// Shows what is being done, until there is something else to show.
    pub fn working(&self, task: impl Display) {
        if self.spinner.is_finished() {
            self.spinner.reset();
        }
        self.spinner.set_message(text::inert(task));
        self.spinner.enable_steady_tick(Duration::from_millis(100));
    }

    /// The same, with a count that goes up at each call of the result.
    pub fn counting(&self, task: impl Display) -> impl FnMut() {
        let (task, mut objects) = (task.to_string(), 0);
        self.working(&task);
        move || {
            objects += 1;
            if objects % 1000 == 0 {
                self.spinner
                    .set_message(text::inert(format_args!("{task}: {} objects", HumanCount(objects))));
            }
        }
    }

    /// The same, with a percentage. The result takes the share that is done, from 0 to 1.
    pub fn progress(&self, task: impl Display) -> impl FnMut(f64) {
        let (task, mut shown) = (task.to_string(), None);
        self.working(&task);
        move |share| {
            let percent = (100.0 * share) as u8;
            if shown.replace(percent) != Some(percent) {
                self.spinner.set_message(text::inert(format_args!("{task}: {percent}%")));
            }
        }
    }

    pub fn rest(&self) {
        self.spinner.finish_and_clear();
    }

    pub fn note(&self, line: impl Into<Span>) {
        self.tell(&format!("{}\n", Style::of(&io::stderr()).paint(&line.into())));
    }

    pub fn warn(&self, message: impl Display) {
        self.labelled(Span::new(Tone::Warn, "warning:"), message);
    }

    pub fn error(&self, message: impl Display) {
        self.rest();
        self.labelled(Span::new(Tone::Bad, "error:"), message);
    }

    fn labelled(&self, label: Span, message: impl Display) {
        self.tell(&format!("{} {}\n", Style::of(&io::stderr()).paint(&label), text::inert(message)));
    }

    fn tell(&self, text: &str) {
        if !self.is_silent {
            // There is nowhere left to report a failure to.
            let _ = self.spinner.suspend(|| io::stderr().write_all(text.as_bytes()));
        }
    }

    /// Shows a page in full, ahead of a question about it.
    pub fn preview(&self, page: &Page) {
        self.rest();
        self.tell(&terminal::render(page, Style::of(&io::stderr()), true));
    }

    /// Only a yes is a yes; the end of input is a no.
    pub fn confirm(&self, question: impl Display) -> Result<bool> {
        self.rest();
        self.tell(&format!("\n{} [y/N] ", text::inert(question)));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        if !io::stdin().is_terminal() || answer.is_empty() {
            self.tell("\n");
        }
        Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
    }

    /// Prints `data` for a program, or `page` for a person.
    pub fn present(
        &self,
        how: &Presentation,
        data: &impl Serialize,
        page: impl FnOnce() -> Page,
    ) -> Result<()> {
        match (how.data(), how.output) {
            (Some(format), _) => {
                self.warn_of(page());
                self.data(format, data)
            }
            (None, Format::Html) => self.print(html::render(&page())?),
            (None, _) => self.print(terminal::render(&page(), Style::of(&io::stdout()), how.all)),
        }
    }

    /// Data usually goes to a file, where nobody would see a page's warnings.
    pub fn warn_of(&self, page: Page) {
        self.rest();
        let facts = page.facts.into_iter().map(|(_, fact)| fact);
        page.notices.into_iter().chain(facts).filter(Span::is_alarming).for_each(|notice| self.warn(notice));
    }

    pub fn data(&self, format: Data, data: &impl Serialize) -> Result<()> {
        if let Data::Yaml = format {
            let yaml = serde_saphyr::to_string(data)?;
            // The YAML writer lets a few active characters stand. JSON escapes them, and is YAML too.
            if yaml.split('\n').all(text::is_inert) {
                return self.print(yaml);
            }
        }
        self.print(inert_json(serde_json::to_string_pretty(data)?) + "\n")
    }

    pub fn print(&self, output: impl AsRef<[u8]>) -> Result<()> {
        self.rest();
        self.print_more(output)
    }

    /// Prints while the work goes on.
    pub fn print_more(&self, output: impl AsRef<[u8]>) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match self.spinner.suspend(|| stdout.write_all(output.as_ref()).and_then(|()| stdout.flush())) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(PipeClosed.into()),
            written => written.context("cannot write the output"),
        }
    }
}
