//! Headings, commands and bar charts on standard output.

use std::cell::Cell;
use std::io::IsTerminal;
use std::time::Instant;

use anyhow::Result;
use kube::ResourceExt;

use crate::cluster::Cluster;

const BAR_WIDTH: usize = 40;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const CYAN: &str = "36";

pub struct Narrator {
    start: Instant,
    acts: Cell<u32>,
    colour: bool,
}

/// One row of a chart.
pub struct Bar {
    pub label: String,
    /// From 0 to 1.
    pub share: f64,
    pub note: String,
}

impl Default for Narrator {
    fn default() -> Self {
        let colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        Self { start: Instant::now(), acts: Cell::new(0), colour }
    }
}

impl Narrator {
    /// Opens the next numbered part of the story.
    pub fn act(&self, title: &str) {
        self.acts.set(self.acts.get() + 1);
        let time = self.paint(DIM, &format!("[{} s]", self.start.elapsed().as_secs()));
        println!("\n{} {time}", self.paint(BOLD, &format!("{}. {title}", self.acts.get())));
    }

    pub fn say(&self, text: &str) {
        text.lines().for_each(|line| println!("   {line}"));
    }

    /// Shows a command as a user would type it.
    pub fn command(&self, program: &str, args: &[&str]) {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:,".contains(c);
        let quoted =
            args.iter().map(|&arg| if arg.chars().all(plain) { arg.into() } else { format!("'{arg}'") });
        self.say(&self.paint(CYAN, &format!("$ {program} {}", quoted.collect::<Vec<String>>().join(" "))));
    }

    /// Shows a program's output or a file.
    pub fn quote(&self, text: &str) {
        text.lines().for_each(|line| println!("     {}", self.paint(DIM, line)));
    }

    /// Runs kubectl, showing the command and its output.
    pub async fn kubectl(&self, cluster: &Cluster, args: &[&str]) -> Result<String> {
        self.command("kubectl", args);
        cluster.kubectl(args).await.inspect(|output| self.quote(output))
    }

    /// Runs our CLI, showing the command and its output.
    pub async fn descheduler(&self, cluster: &Cluster, args: &[&str]) -> Result<String> {
        self.command("descheduler", args);
        cluster.descheduler(args).await.inspect(|output| self.quote(output))
    }

    /// Draws bars, in red where their share is above `hot`.
    pub fn chart(&self, title: &str, bars: &[Bar], hot: f64) {
        self.say(title);
        let width = bars.iter().map(|bar| bar.label.len()).max().unwrap_or(0);
        for Bar { label, share, note } in bars {
            let filled = (share.clamp(0.0, 1.0) * BAR_WIDTH as f64).round() as usize;
            let bar = self.paint(if *share > hot { RED } else { GREEN }, &"█".repeat(filled));
            let rest = self.paint(DIM, &"·".repeat(BAR_WIDTH - filled));
            println!("     {label:width$} {bar}{rest} {:3.0}%  {note}", share * 100.0);
        }
    }

    /// Draws each node's CPU use, in red where it is more than ten points above the mean.
    pub fn cpu_chart(&self, cluster: &Cluster, title: &str) {
        let bars: Vec<_> = (cluster.load().nodes().iter())
            .map(|load| Bar {
                label: load.node.name_any(),
                share: load.used.cores / load.capacity.cores,
                note: format!("{} VMs", load.pods.iter().filter(|pod| pod.vm.is_some()).count()),
            })
            .collect();
        let mean = bars.iter().map(|bar| bar.share).sum::<f64>() / bars.len() as f64;
        self.chart(title, &bars, mean + 0.1);
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }
}
