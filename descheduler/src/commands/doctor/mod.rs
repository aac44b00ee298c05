//! `descheduler doctor`

mod hosts;
mod kubevirt;
mod rights;
mod series;
mod setup;
mod takeover;
mod view;
mod writers;

use anyhow::Result;
use clap::ValueHint::FilePath;
use descheduler_core::{
    Input,
    framework::Registry,
    planner::{PlanScope, mobility},
    usage::Usage,
};
use jiff::Timestamp;

use self::{setup::Setup, takeover::Takeover, view::VisibleCluster};
use super::{
    Exit,
    input::{self, Source},
    live::{Connection, Live, Monitoring, items, text},
    output::{Presentation, Terminal, even_unread},
};
use crate::report::{
    self,
    doctor::{Checkup, TopicFinding},
    finding::{Finding, Level, Topic},
};

const EXAMPLES: &str = "\
Examples:
  descheduler doctor                       Is anything in the descheduler's way?
  descheduler doctor --policy new.yaml     Does the cluster have what this policy needs?";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    /// A policy, KubeDescheduler or policy ConfigMap to check for, in place of the cluster's own
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    policy: Option<Source>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    monitoring: Monitoring,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let given = args.policy.as_ref().map(input::policy::read).transpose()?;
    let live = Live::connect(&args.connection, terminal).await?;
    let endpoint = args.monitoring.find(&live).await;
    let given = given.map(|written| written.check(endpoint.url(), registry, terminal)).transpose()?;
    let takeover = Takeover::begin(&live).await;
    let (setup, of_setup) = Setup::find(&live, given, takeover.is_ahead(), endpoint.url(), registry).await;
    let policy = &setup.settings.policy;

    let view = VisibleCluster::read(&live).await?;
    let cluster = &view.cluster;
    let (time, usage) = (Timestamp::now(), Usage::default());
    let mut history = live.history(setup.installation.as_ref()).await;
    history.observe(cluster, time);
    let input = Input::new(policy, cluster, &usage, &history, time);
    let vms = mobility(&input);
    let urgent = descheduler_core::plan(&input.with_scope(PlanScope::Urgent));

    terminal.working("Checking");
    let findings = [
        (Topic::Installation, [of_setup, setup.check_against(cluster)].concat()),
        (Topic::Rights, rights::check(&live, &setup, &view).await),
        (Topic::KubeVirt, kubevirt::check(&view)),
        (Topic::Series, series::check(&live, &endpoint, &setup, &view, registry).await?),
        (Topic::Vms, kubevirt::check_vms(&view, &vms)),
        (Topic::Hosts, hosts::check(cluster, &urgent, setup.is_acting())),
        (Topic::Takeover, takeover.check(&live, endpoint.url(), registry).await),
    ];
    let findings = findings.into_iter().flat_map(|(check, findings)| {
        findings.into_iter().map(move |finding| TopicFinding { check, finding })
    });
    let checkup = Checkup { time, findings: findings.collect(), vms };
    let page = || report::doctor(&live.address(), &setup.settings.origin, &checkup);
    let shown = terminal.present(&args.presentation, &checkup, page);
    even_unread(shown, if checkup.count(Level::Problem) > 0 { Exit::No } else { Exit::Done })
}

#[cfg(test)]
#[track_caller]
fn assert_finds(findings: &[Finding], expected: &[(Level, &str)]) {
    let found: Vec<_> = findings.iter().filter(|finding| finding.level != Level::Ok).collect();
    let agrees = |(finding, (level, part)): (&&Finding, &(Level, &str))| {
        finding.level == *level && finding.message.contains(part)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{found:#?}");
}
