//! The admission policy that narrows what RBAC can only grant whole: a patch of a node, the creation of a
//! MachineConfig or a webhook, and the ways of passing a right on to an account that the policy does not bind.

use descheduler_core::plan::SoftTaint;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicyBindingSpec,
    ValidatingAdmissionPolicySpec, Validation, Variable,
};
use serde_json::{Value, json};

use super::{
    approvers,
    monitoring::{SCRAPER, SCRAPER_NAMESPACE},
    placement::{self, LAUNCHERS, TIMEOUT_SECONDS},
};
use crate::{
    catalog::{self, Id, Kind, kinds},
    psi,
};

/// The policy also judges anyone's dry run that sets this annotation, which shows whether it is in force.
pub const PROBE: &str = "descheduler.openshift.io/admission-probe";
/// How each refusal of a change to a node begins.
pub const REFUSAL: &str = "the descheduler may change only its own soft taints";

/// What must hold for a write to an object of one kind.
struct Check {
    kind: Kind,
    expression: String,
    refusal: String,
}

/// What the API server changes in an object's metadata at any write.
const BOOKKEEPING: [&str; 3] = ["generation", "managedFields", "resourceVersion"];
/// The namespace of the account that sends a request.
const HOME: &str = "request.userInfo.username.split(':')[2]";

/// They name no namespace, so those that an earlier install left elsewhere bind this one too.
pub fn parts() -> [(Id, Value); 2] {
    let accounts = format!("{}|{}", crate::ACCOUNT, catalog::ACCOUNT.name);
    let is_ours = format!("request.userInfo.username.matches('^system:serviceaccount:[^:]+:({accounts})$')");
    let mut checks = only_soft_taints();
    checks.push(only_psi());
    checks.push(only_with_consent());
    checks.extend(no_other_account());
    checks.extend(only_placement());
    let mut bundle = only_ca_bundle();
    bundle.expression =
        format!("request.userInfo.username.endsWith(':{}') || {}", crate::ACCOUNT, bundle.expression);
    checks.push(bundle);
    let mut policy = policy(&format!("{is_ours} || {}", approvers::IS_APPROVAL), checks);
    policy.variables = Some(taint_variables());
    approvers::add_to(&mut policy);

    // Red Hat's operator has an account of the same name, and must work again after a way back.
    let mut theirs = Vec::new();
    for id in catalog::RETIRED {
        theirs.push(NamedRuleWithOperations {
            resource_names: Some(vec![id.name.into()]),
            ..writes_to(id.kind)
        });
    }
    policy.match_constraints.get_or_insert_default().exclude_resource_rules = Some(theirs);

    let binding = ValidatingAdmissionPolicyBindingSpec {
        policy_name: catalog::GUARD.name.into(),
        validation_actions: vec!["Deny".into()],
        ..Default::default()
    };
    [(catalog::GUARD, json!({"spec": policy})), (catalog::GUARD_BINDING, json!({"spec": binding}))]
}

/// The `spec` of a ValidatingAdmissionPolicy that lets `users` change only the soft taints of a node.
pub fn taint_guard(users: &[String]) -> Value {
    let is_ours = format!("request.userInfo.username in {}", json!(users));
    let variables = Some(taint_variables());
    json!(ValidatingAdmissionPolicySpec { variables, ..policy(&is_ours, only_soft_taints()) })
}

/// The `spec` of one that lets the users that match a pattern change only the `caBundle` of a webhook.
pub fn webhook_guard(users: &str) -> Value {
    json!(policy(&format!("request.userInfo.username.matches('^{users}$')"), vec![only_ca_bundle()]))
}

fn policy(is_ours: &str, checks: Vec<Check>) -> ValidatingAdmissionPolicySpec {
    let applies = format!(
        "{is_ours} || \
         request.dryRun && has(object.metadata.annotations) && '{PROBE}' in object.metadata.annotations"
    );
    let mut rules = Vec::new();
    let mut validations = Vec::new();
    for Check { kind, expression, refusal } in checks {
        rules.push(writes_to(kind));
        validations.push(Validation {
            expression: format!("request.resource.resource != '{}' || ({expression})", kind.plural),
            message: Some(refusal),
            ..Default::default()
        });
    }
    rules.dedup();
    ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".into()),
        match_constraints: Some(MatchResources { resource_rules: Some(rules), ..Default::default() }),
        match_conditions: Some(vec![MatchCondition { name: "descheduler".into(), expression: applies }]),
        validations: Some(validations),
        ..Default::default()
    }
}

fn writes_to(kind: Kind) -> NamedRuleWithOperations {
    NamedRuleWithOperations {
        api_groups: Some(vec![kind.group.into()]),
        api_versions: Some(vec!["v1".into()]),
        operations: Some(vec!["CREATE".into(), "UPDATE".into()]),
        resources: Some(vec![kind.plural.into()]),
        ..Default::default()
    }
}

/// Any other MachineConfig is root on every node. An owner would have the garbage collector delete this
/// one, and a free choice of name would allow one reboot after another.
fn only_psi() -> Check {
    let role = format!("object.metadata.labels['{}']", psi::ROLE_LABEL);
    let name = psi::config_name(&format!("' + {role} + '"));
    let expression = format!(
        "dyn(object).spec == {} && size(object.metadata.labels) == {} && object.metadata.name == '{name}' && \
         !has(object.metadata.ownerReferences)",
        psi::spec(),
        psi::own_config("").labels.len(),
    );
    let refusal = "the operator may create only the MachineConfig that adds psi=1".into();
    Check { kind: kinds::MACHINE_CONFIG, expression, refusal }
}

/// Any other OAuthClient could get a user's token without a question.
fn only_with_consent() -> Check {
    let expression = "dyn(object).?grantMethod.orValue('') == 'prompt'".into();
    let refusal = "the operator may create only an OAuthClient that asks each user first".into();
    Check { kind: kinds::OAUTH_CLIENT, expression, refusal }
}

/// What a write leaves as it was is not judged, so that Red Hat's objects can be stopped and adopted.
fn no_other_account() -> [Check; 3] {
    let own = catalog::ACCOUNT.name;
    let kept = |field: &str| format!("oldObject != null && dyn(object).{field} == dyn(oldObject).{field}");
    let at_home = |expression: String| format!("request.namespace == {HOME} && ({expression})");
    let binds_only = |accounts: &str| {
        let subjects = "?subjects.orValue([])";
        format!(
            "{} || dyn(object).{subjects}.all(it, it.kind == 'ServiceAccount' && \
             it.?namespace.orValue('') + '/' + it.name in [{accounts}])",
            kept(subjects)
        )
    };
    let descheduler = format!("{HOME} + '/{own}'");
    let with_scraper = format!("{descheduler}, '{SCRAPER_NAMESPACE}/{SCRAPER}'");
    let runs_as_own = format!(
        "{} || dyn(object).spec.template.spec.?serviceAccountName.orValue('') == '{own}'",
        kept("spec.template")
    );
    let refusal = format!("the operator may give rights and pods only to {own} in its own namespace");
    let check = |kind, expression| Check { kind, expression, refusal: refusal.clone() };
    [
        check(kinds::CLUSTER_ROLE_BINDING, binds_only(&descheduler)),
        check(kinds::ROLE_BINDING, at_home(binds_only(&with_scraper))),
        check(kinds::DEPLOYMENT, at_home(runs_as_own)),
    ]
}

/// Any other webhook could read or rewrite every object in the cluster, or refuse every write. A Secret of
/// another type could be filled with an account's token.
fn only_placement() -> [Check; 2] {
    let (name, (label, value)) = (placement::NAME, LAUNCHERS);
    let webhook = format!(
        "size(dyn(object).webhooks) == 1 && dyn(object).webhooks.all(it, \
         it.failurePolicy == 'Ignore' && it.timeoutSeconds <= {TIMEOUT_SECONDS} && \
         it.objectSelector.?matchLabels[?'{label}'].orValue('') == '{value}' && \
         it.rules.all(rule, rule.operations == ['CREATE'] && rule.apiGroups == [''] && rule.resources == ['pods']) && \
         has(it.clientConfig.service) && it.clientConfig.service.namespace == {HOME} && \
         it.clientConfig.service.name == '{name}')"
    );
    let secret = format!(
        "object.metadata.name != '{name}' || request.namespace == {HOME} && dyn(object).type == 'Opaque'"
    );
    let refusal = "the operator may register only the webhook that places VMs, and make only its Secret";
    let check = |kind, expression| Check { kind, expression, refusal: refusal.into() };
    [check(kinds::SECRET, secret), check(kinds::WEBHOOK, webhook)]
}

fn only_ca_bundle() -> Check {
    let expression = format!(
        "oldObject != null && size(dyn(object).webhooks) == 1 && size(dyn(oldObject).webhooks) == 1 && {} && {} && {}",
        same_but("metadata", &BOOKKEEPING),
        same_but("webhooks[0]", &["clientConfig"]),
        same_but("webhooks[0].clientConfig", &["caBundle"]),
    );
    let refusal = "the descheduler may change only the caBundle of its webhook".into();
    Check { kind: kinds::WEBHOOK, expression, refusal }
}

fn only_soft_taints() -> Vec<Check> {
    let same_taints = "variables.before.all(taint, taint in variables.after) && \
                       variables.after.all(taint, taint in variables.before)";
    vec![
        unchanged("metadata", &BOOKKEEPING),
        unchanged("spec", &["taints"]),
        of_node(same_taints.into(), "no other taint"),
    ]
}

fn taint_variables() -> Vec<Variable> {
    vec![foreign_taints("before", "oldObject"), foreign_taints("after", "object")]
}

fn foreign_taints(name: &str, node: &str) -> Variable {
    let (keys, effect) = (json!(SoftTaint::ALL.map(SoftTaint::key)), SoftTaint::EFFECT);
    let expression = format!(
        "dyn({node}).spec.?taints.orValue([]).filter(taint, !(taint.key in {keys} && taint.effect == '{effect}'))"
    );
    Variable { name: name.into(), expression }
}

fn unchanged(part: &str, except: &[&str]) -> Check {
    of_node(same_but(part, except), &format!("nothing else in a node's {part}"))
}

/// Compares field by field, so that it covers the fields of later Kubernetes versions too.
fn same_but(part: &str, except: &[&str]) -> String {
    let (new, old, except) = (format!("dyn(object).{part}"), format!("dyn(oldObject).{part}"), json!(except));
    format!(
        "{new}.all(key, key in {except} || key in {old} && {new}[key] == {old}[key]) && \
         {old}.all(key, key in {except} || key in {new})"
    )
}

fn of_node(expression: String, forbidden: &str) -> Check {
    Check { kind: kinds::NODE, expression, refusal: format!("{REFUSAL}, and {forbidden}") }
}
