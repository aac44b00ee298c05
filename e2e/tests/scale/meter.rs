//! Measures a descheduler from outside, by its log and by `/proc`.

use std::{fmt, fs};

use e2e::prelude::*;

use crate::MIB;

/// Both deschedulers end each cycle with this line.
pub const CYCLE_END: &str = "\"Number of evictions/requests\"";
/// `/proc` counts CPU in hundredths of a second, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Figures {
    first_cycle: f64,
    later_cycle: f64,
    peak_mib: f64,
    /// Of the last cycle.
    evictions: String,
}

impl Figures {
    pub fn over(&self, other: &Self) -> String {
        format!(
            "first cycle {:.0}x, later cycle {:.0}x, memory {:.0}x",
            self.first_cycle / other.first_cycle,
            self.later_cycle / other.later_cycle,
            self.peak_mib / other.peak_mib
        )
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first_cycle, later_cycle, peak_mib, evictions } = self;
        write!(
            f,
            "{first_cycle:.2} CPU-s to the end of cycle 1, {later_cycle:.4} for each later one, peak {peak_mib:.1} MiB, {evictions}"
        )
    }
}

/// Follows a process through its first cycle and at least `later` more, and ends it.
pub async fn measure(process: Process, later: usize, limit: Duration) -> Result<Figures> {
    let after = async |cycles: usize| {
        eventually_within(&format!("{cycles} cycle(s) have ended"), limit, async || {
            let (spent, ended) =
                (cpu_seconds(&process.id().to_string(), 11)?, process.logs().matches(CYCLE_END).count());
            ensure!(ended >= cycles, "{}", process.last_lines(5));
            Ok((spent, ended))
        })
        .await
    };
    let (first_cycle, first) = after(1).await?;
    let (spent, ended) = after(first + later).await?;
    let peak_mib = process.memory("VmHWM")? as f64 / MIB;
    let evictions = process
        .logs()
        .split_whitespace()
        .rfind(|word| word.starts_with("totalEvicted="))
        .unwrap_or_default()
        .to_owned();
    process.stop(Signal::KILL).await?;
    Ok(Figures {
        first_cycle,
        later_cycle: (spent - first_cycle) / (ended - first) as f64,
        peak_mib,
        evictions,
    })
}

pub fn cpu_seconds_of_children() -> Result<f64> {
    cpu_seconds("self", 13)
}

/// The user and system time that `stat` has at `field` and the next, counted from after the name.
fn cpu_seconds(process: &str, field: usize) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit_once(')').context("stat has no name")?.1.split_whitespace();
    Ok(fields.skip(field).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
