//! `descheduler ui`

mod observer;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use descheduler_core::{framework::Registry, model::Kind, usage::Usage};
use descheduler_runtime::{client, shutdown};
use futures::future::OptionFuture;
use tokio::sync::watch;

use self::observer::Observer;
use super::{
    Exit, input,
    live::Live,
    output::Terminal,
    sources::{Need, Sources},
};
use crate::{
    console::{self, Feed, Findings, Local, Login, Stored, Viewer},
    watch::{Cache, DEFAULT_MAX_AGE},
};

const EXAMPLES: &str = "\
Examples:
  descheduler ui                            The cluster, live, with your own rights
  descheduler ui -n shop                    Only this namespace's VMs, as a tenant
  descheduler ui --cluster snapshot.json    A snapshot, read-only";

const TENANTS_KINDS: [Kind; 4] =
    [Kind::Pod, Kind::VirtualMachine, Kind::VirtualMachineInstance, Kind::VirtualMachineInstanceMigration];

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Read only this namespace [default: all, or the context's if you may not list nodes and pods]
    #[arg(short, long, conflicts_with = "cluster")]
    namespace: Option<String>,
    #[command(flatten)]
    sources: Sources,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port));
    let listener = listener.with_context(|| format!("cannot listen on port {}", args.port))?;
    let Some(file) = &args.sources.cluster else {
        return watch_over(args, listener, registry, terminal).await;
    };

    let situation = args.sources.load(Need::Any, registry, terminal).await?;
    situation.assumed.iter().for_each(|caveat| terminal.warn(caveat));
    // A plain dump of objects holds no history.
    let moves = input::logbook::read(file).map(|(moves, _)| moves).unwrap_or_default();
    let stored = Stored::new(&moves, Some(situation.history.clone()), situation.now);
    let feed = Feed::saved(situation, stored);
    let stop = shutdown::on_signal()?;
    serve(listener, feed, Viewer::of_snapshot(), terminal).await?;
    stop.cancelled().await;
    Ok(Exit::Done)
}

async fn serve(listener: TcpListener, feed: Feed, viewer: Viewer, terminal: &Terminal) -> Result<()> {
    listener.set_nonblocking(true)?;
    let login = Local::new(listener.local_addr()?.port(), viewer);
    let address = login.address();
    let started = console::on_own_thread(move || async move {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(axum::serve(listener, console::routes(feed, Login::Local(login))).into_future());
        Ok(())
    });
    started.await?;
    terminal.note("Open this address. Whoever has it acts with your rights, until you press Ctrl-C.");
    terminal.print(format!("{address}\n"))
}

async fn watch_over(
    args: Args,
    listener: TcpListener,
    registry: &Registry,
    terminal: &Terminal,
) -> Result<Exit> {
    let Sources { policy, usage, now, connection, monitoring, .. } = &args.sources;
    ensure!(now.is_none(), "--now goes with --cluster; a live cluster is shown as it is");
    let usage: Option<Usage> = usage.as_ref().map(input::Source::parse).transpose()?;
    let measures = usage.is_none();
    let given = policy.as_ref().map(input::policy::read).transpose()?;
    // What goes wrong later is said on the pages.
    let silent = Terminal::silent();
    let live = Live::connect(connection, &silent).await?;
    let viewer = Viewer::identify(live.client.clone()).await.context("cannot tell who you are")?;

    terminal.working("Reading the cluster");
    let namespace = match args.namespace {
        None if live.is_forbidden(Kind::Node).await || live.is_tenant().await => {
            Some(live.config.default_namespace.clone())
        }
        namespace => namespace,
    };
    let mut cache = Cache::new(&live.config, DEFAULT_MAX_AGE, Arc::default())?;
    match &namespace {
        Some(namespace) => {
            terminal.note(format!("Reading only the namespace {namespace}; choose another with -n."));
            cache.follow_in(namespace, &TENANTS_KINDS).await;
        }
        None => cache.follow(Kind::ALL.iter().copied()).await,
    }
    let usage = usage
        .unwrap_or_else(|| Usage { problems: vec!["it is still being read".to_owned()], ..Usage::default() });
    let findings = Findings { origin: live.address(), usage: usage.into(), ..Findings::default() };
    let observer = Observer {
        endpoint: monitoring.find(&live).await,
        findings: watch::Sender::new(Findings { is_one_namespace: namespace.is_some(), ..findings }),
        live,
        given,
        registry,
    };
    let installation = observer.look_for_descheduler(&mut cache).await;
    if let Some(given) = &observer.given {
        given.check(observer.endpoint.url(), registry, terminal)?;
    }

    let feed =
        Feed::live(cache.view(), observer.findings.subscribe(), client::for_calls(&observer.live.config)?);
    let stop = shutdown::on_signal()?;
    serve(listener, feed, viewer, terminal).await?;
    let (measured, planned) = (cache.view(), cache.view());
    let following = async {
        tokio::join!(
            observer.follow_descheduler(&mut cache, installation),
            OptionFuture::from(measures.then(|| observer.measure(measured))),
            observer.plan(planned),
        )
    };
    stop.run_until_cancelled(following).await;
    Ok(Exit::Done)
}
