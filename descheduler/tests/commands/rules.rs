//! `rules`

use serde_json::json;

use crate::{
    estate::{Estate, FILES},
    shell::says,
};

#[test]
fn a_broken_required_rule_leads_the_answer_and_sets_the_exit_status() {
    let mut estate = Estate::of(4);
    says(&estate.saved().text(&format!("rules {FILES}")), &["No running VM has a placement rule."]);
    estate.edit("VirtualMachineInstance", "ledger-1")["spec"]["nodeSelector"] = json!({"licence": "db"});
    let shell = estate.saved();
    let (text, _) = shell.run(3, &format!("rules {FILES}"));
    let verdict = "A required rule is broken: vm/prod/ledger-1 must run on hosts with licence=db, but it runs on worker-1.";
    says(&text, &[verdict, "it matches no host", "DisksNotLiveMigratable"]);
    shell.run(3, &format!("rules {FILES} -o json"));
    shell.run(0, &format!("rules {FILES} -n dev"));
}

#[test]
fn a_zone_rule_among_hosts_without_zones_is_not_said_to_hold() {
    let mut estate = Estate::of(2);
    let term = json!({"labelSelector": {}, "topologyKey": "topology.kubernetes.io/zone"});
    estate.edit("VirtualMachineInstance", "erp-1")["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let (text, _) = estate.saved().run(3, &format!("rules {FILES}"));
    says(&text, &["cannot be checked for 1 VM", "no host has the label", "unknown for 1"]);
}
