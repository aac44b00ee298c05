//! What must hold for each parser, whatever it is given.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::sync::LazyLock;

use descheduler_core::duration::GoDuration;
use descheduler_core::framework::Registry;
use descheduler_core::model::{Cluster, Kind, Selector};
use descheduler_core::policy::Policy;
use descheduler_core::quantity::Quantity;
use descheduler_core::record::History;
use descheduler_core::resource::KubeDescheduler;
use descheduler_core::status::Status;
use descheduler_core::usage::Usage;
use descheduler_core::{Input, Store, plan};
use jiff::Timestamp;
use serde_json::Value;

use crate::{admission, reply};

const CLUSTER: &str = include_str!("../seeds/cluster/small.jsonl");
const POLICY: &str = include_str!("../seeds/policy/every-strategy.yaml");

pub fn named(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "quantity" => |input| as_text(input, quantity),
        "duration" => |input| as_text(input, survives_printing::<GoDuration>),
        "selector" => |input| as_text(input, survives_printing::<Selector>),
        "reply" => prometheus_reply,
        "policy" => |input| as_text(input, policy),
        "resource" => |input| as_text(input, resource),
        "cluster" => |input| as_text(input, cluster),
        "status" => |input| as_text(input, status),
        "admission" => |input| _ = admission::answer(input),
        _ => return None,
    })
}

fn as_text(input: &[u8], check: fn(&str)) {
    str::from_utf8(input).into_iter().for_each(check);
}

/// Both roundings agree with each other, and a plain number with what a float makes of it.
fn quantity(text: &str) {
    let Ok(parsed) = text.parse::<Quantity>() else { return };
    let (millis, units) = (parsed.millis().unsigned_abs(), parsed.units().unsigned_abs());
    assert!(millis.div_ceil(1000) == units || millis == i64::MAX.unsigned_abs());
    if let Some(number) = text.parse::<f64>().ok().filter(|number| number.abs() < 1e12) {
        assert!((parsed.units() as f64 - number).abs() <= 1.001, "{text} is not {}", parsed.units());
    }
}

fn survives_printing<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(parsed) = text.parse::<T>() {
        assert_eq!(parsed.to_string().parse().ok(), Some(parsed));
    }
}

/// How a reply is cut up on its way makes no difference, and it yields only finite numbers.
fn prometheus_reply(input: &[u8]) {
    let read = |chunk: usize| {
        let (mut splitter, mut values) = (reply::splitter(), Vec::new());
        for chunk in input.chunks(chunk) {
            splitter
                .feed(chunk, |object| values.extend(reply::read_sample(object).map(|(_, value)| value)))
                .ok()?;
        }
        reply::check_envelope(&splitter.finish().ok()?, "vector").ok().map(|()| values)
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(1));
    assert!(whole.iter().flatten().all(|value| value.is_finite()));
    let series = reply::read_series(input, 0, 300, 12).map(|(_, samples)| samples).unwrap_or_default();
    assert!(series.iter().flatten().all(|value| value.is_finite()));
}

/// A policy that is accepted can be run.
fn policy(text: &str) {
    if let Ok(policy) = Policy::parse(text, &Registry::default()) {
        moves(&policy, &SEED_CLUSTER, &History::default());
    }
}

/// The operator never hands the descheduler a policy that it refuses.
fn resource(text: &str) {
    let resource =
        serde_saphyr::from_str(text).ok().and_then(|value| KubeDescheduler::from_value(value).ok());
    if let Some(Ok(configuration)) = resource.map(|it| it.spec.configuration(Some("https://prometheus"))) {
        Policy::from_document(configuration.policy, &Registry::default())
            .expect("the rendered policy is valid");
    }
}

/// Whatever a cluster sends can be planned on, and the same way twice.
fn cluster(text: &str) {
    let (cluster, history) = (objects(text), History::default());
    assert_eq!(moves(&SEED_POLICY, &cluster, &history), moves(&SEED_POLICY, &cluster, &history));
}

/// A stored status that opens can be followed up, planned with, and stored again.
fn status(text: &str) {
    if let Ok(mut status) = Status::from_json(text) {
        status.history.observe(&SEED_CLUSTER, now());
        moves(&SEED_POLICY, &SEED_CLUSTER, &status.history);
        Status::from_json(&status.to_json()).expect("what we store opens");
    }
}

static SEED_CLUSTER: LazyLock<Cluster> = LazyLock::new(|| objects(CLUSTER));
static SEED_POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::parse(POLICY, &Registry::default()).expect("the seed is valid"));

/// One object a line.
fn objects(text: &str) -> Cluster {
    let mut store = Store::default();
    for line in text.lines() {
        let object: Value = serde_json::from_str(line).unwrap_or_default();
        if let Some(kind) = Kind::ALL.iter().find(|kind| object["kind"] == kind.name()) {
            let _ = store.apply(*kind, line);
        }
    }
    store.cluster().clone()
}

fn moves(policy: &Policy, cluster: &Cluster, history: &History) -> String {
    format!("{:?}", plan(&Input::new(policy, cluster, &Usage::default(), history, now())).evictions)
}

fn now() -> Timestamp {
    Timestamp::constant(1_767_268_800, 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    const RESOURCE: &str = include_str!("../seeds/resource/customized.yaml");
    const STATUS: &str = include_str!("../seeds/status/pending.json");
    const SEEDS: [(&str, &str); 4] =
        [("policy", POLICY), ("resource", RESOURCE), ("cluster", CLUSTER), ("status", STATUS)];

    #[test]
    fn the_seeds_get_past_their_parsers() {
        assert!(moves(&SEED_POLICY, &SEED_CLUSTER, &History::default()).contains("Move"));
        assert_eq!(Status::from_json(STATUS).unwrap().history.records().len(), 2);
        let resource = KubeDescheduler::from_value(serde_saphyr::from_str(RESOURCE).unwrap()).unwrap();
        resource.spec.configuration(Some("https://prometheus")).unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_typo_in_a_seed_breaks_nothing(seed in select(&SEEDS[..]), at: Index, typo in "[-0-9a-z ]{0,12}") {
            let (target, mut input) = (named(seed.0).unwrap(), seed.1.as_bytes().to_vec());
            let at = at.index(input.len());
            input.splice(at..=at, typo.bytes());
            target(&input);
        }
    }
}
