//! Every file in manifests/examples.

use e2e::prelude::*;

use crate::chart::render;
use crate::support::*;

fn examples(folder: &str) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(path(&format!("manifests/examples/{folder}")))?;
    let files =
        entries.map(|entry| Ok(entry?.path().to_string_lossy().into_owned())).collect::<Result<Vec<_>>>()?;
    ensure!(!files.is_empty(), "{folder} is empty");
    Ok(files)
}

/// Has `descheduler policy` check a file, which must draw no warning either.
pub fn means_a_policy(file: &str) -> Result<String> {
    let mut command = std::process::Command::new(e2e::paths::binary("descheduler")?);
    let output = command.env_clear().args(["policy", file]).output()?;
    let remarks = String::from_utf8_lossy(&output.stderr).to_lowercase();
    ensure!(!remarks.contains("warning"), "{file}: {remarks}");
    stdout(output).context(file.to_owned())
}

#[test]
fn no_example_lies_outside_the_folders_that_are_tested() -> Result<()> {
    let mut folders = examples("")?;
    folders.retain(|name| !name.ends_with("README.md"));
    folders.sort();
    assert_eq!(
        folders,
        ["helm", "operator", "policies"].map(|name| path(&format!("manifests/examples/{name}")))
    );
    Ok(())
}

#[test]
fn each_policy_is_valid() -> Result<()> {
    examples("policies")?.iter().try_for_each(|file| means_a_policy(file).map(drop))
}

#[test]
fn each_values_file_renders() -> Result<()> {
    examples("helm")?.iter().try_for_each(|file| render(&std::fs::read_to_string(file)?).map(drop))
}

#[test]
fn each_resource_is_admitted_means_a_policy_and_only_previews() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        cluster.apply(&documents("manifests/operator/crd.yaml")?[0]).await?;
        cluster.namespace(OPERATOR_NAMESPACE).await?;
        for file in examples("operator")? {
            means_a_policy(&file)?;
            let mode =
                ["create", "--dry-run=server", "--validate=strict", "-o=jsonpath={.spec.mode}", "-f", &file];
            assert_eq!(cluster.kubectl(&mode).await?, "Predictive", "{file}");
        }
        let for_vms = means_a_policy(&path("manifests/examples/operator/balance-virtual-machines.yaml"))?;
        assert!(for_vms.contains("LoadAwareRebalance"), "{for_vms}");
        Ok(())
    })
}
