//! The commands of the manual's job pages, taken from the pages and run in order.

use e2e::{paths, wait::PATIENCE};

use crate::fixture::*;

const AUTOMATION: &str = "descheduler.openshift.io/automation";
/// The admin's own patch, and what stands in for it.
const PATCH: [&str; 2] = ["--run ./patch", "--yes --run true --settle=0s"];
/// Stops at the first command that fails.
const PREAMBLE: &str = "set -euxo pipefail\n";

/// The scripts of a page: its `sh` blocks, and the lines after the prompt in its `console` blocks.
fn scripts(page: &str) -> Result<Vec<String>> {
    let page = std::fs::read_to_string(paths::repository(&format!("docs/{page}")))?;
    let script = |block: &str| match block.split_once('\n')? {
        ("sh", lines) => Some(lines.to_owned()),
        ("console", lines) => {
            Some(lines.lines().filter_map(|line| line.strip_prefix("$ ")).collect::<Vec<_>>().join("\n"))
        }
        _ => None,
    };
    Ok(page.split("```").skip(1).step_by(2).filter_map(script).collect())
}

async fn run(cluster: &Cluster, script: &str) -> Result<()> {
    let [ours, tools] =
        [paths::binary("descheduler")?, paths::tool("kubectl")?].map(|it| it.with_file_name(""));
    let mut shell = cluster.command("/bin/bash".as_ref());
    shell.args(["-c", &format!("{PREAMBLE}{script}")]);
    shell.env("PATH", std::env::join_paths([ours, tools, "/usr/bin".into(), "/bin".into()])?);
    shell.env("PROMETHEUS_URL", cluster.prometheus().url());
    let output = tokio::time::timeout(PATIENCE, shell.output()).await??;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    // The API server only warns of a misspelt field in a patch.
    ensure!(output.status.success() && !said.contains("unknown field"), "{}: {said}", output.status);
    Ok(())
}

/// Runs a page from top to bottom. An approval waits for its recommendation, and then for its move.
async fn follow(kubevirt: &KubeVirt, page: &str) -> Result<()> {
    let (cluster, scripts) = (kubevirt.cluster(), scripts(page)?);
    ensure!(!scripts.is_empty(), "{page} has no commands");
    let mut variables = String::new();
    for script in scripts {
        let approves = script.contains("descheduler approve prod/db");
        if approves {
            eventually("a move waits for approval", async || {
                let status = &cluster.kube_descheduler().await?["status"];
                ensure!(status["mode"] == "Automatic" && status["heldMoves"][0].is_object(), "{status:#}");
                Ok(())
            })
            .await?;
        }
        let local = script.replace(PATCH[0], PATCH[1]).replace("worker-", "n");
        run(cluster, &format!("{variables}{local}")).await.with_context(|| format!("{page}:\n{script}"))?;
        if approves {
            landed(kubevirt, 1).await?;
        }
        let assignments =
            script.lines().filter(|line| line.split(' ').next().is_some_and(|it| it.contains('=')));
        variables.extend(assignments.map(|line| format!("{line}\n")));
    }
    Ok(())
}

#[test]
fn every_job_page_can_be_followed() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        // `n1` is overloaded, and only a move of `db` would help.
        let db = Vm::new("prod", "db").on("n1").vcpus(4).usage(Usage::new(3.0, 1.0));
        kubevirt.start_machine(db, json!({})).await?;
        kubevirt.start([Vm::new("lab", "web").on("n2").usage(Usage::new(0.1, 1.0))]).await?;
        cluster.load().set_background("n1", Usage::new(5.0, 1.0));
        cluster.prometheus().backfill(Duration::from_secs(70 * 60), |_, _| ()).await?;

        follow(kubevirt, "evaluating.md").await?;
        let spec = json!({
            "profiles": ["KubeVirtRelieveAndMigrate"],
            "virtualMachines": {"goal": "Contention"},
            "deschedulingIntervalSeconds": 2,
            "prometheus": {"url": cluster.prometheus().url()},
        });
        cluster.configure(spec).await?;
        cluster.descheduler_process().await?;
        for page in ["slow-vm.md", "capacity.md", "drs.md", "upgrading-hosts.md", "failed-host.md"] {
            follow(kubevirt, page).await?;
        }
        ensure!(kubevirt.record().migrations.is_empty(), "a page that only asks has moved a VM");

        follow(kubevirt, "going-automatic.md").await?;
        ensure!(moved(&kubevirt.record()) == ["db"].into());
        ensure!(
            cluster.get("virtualmachines", "prod/db").await?["metadata"]["labels"][AUTOMATION] == "Manual"
        );
        ensure!(cluster.get("namespaces", "lab").await?["metadata"]["labels"][AUTOMATION] == "Automatic");
        let resource = cluster.observed().await?;
        ensure!(resource["spec"]["windows"][0]["name"] == "backups", "{resource:#}");
        ensure!(resource.condition("Degraded")["reason"] != "InvalidSpec", "{resource:#}");

        // That window would hold the evacuations if the test ran at night.
        cluster.patch("kubedeschedulers", &resource.key(), json!({"spec": {"windows": []}})).await?;
        cluster.observed().await?;
        cluster.descheduler_process().await?;
        follow(kubevirt, "patching.md").await?;
        let record = kubevirt.settled().await?;
        ensure!(record.of("web").count() > 0, "the round should have moved it: {record:#?}");

        follow(kubevirt, "freeze.md").await?;
        let spec = &cluster.kube_descheduler().await?["spec"];
        ensure!(spec["windows"].items().is_empty() && spec["pausedUntil"].is_null(), "{spec:#}");
        Ok(())
    })
}
