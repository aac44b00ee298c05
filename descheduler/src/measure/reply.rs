//! Reads Prometheus's answer to a query.

use std::borrow::Cow;

use descheduler_core::usage::Samples;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::Splitter;

/// One element of a vector, with the labels that we read.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Labels<'a> {
    #[serde(borrow)]
    pub instance: Cow<'a, str>,
    #[serde(borrow)]
    pub node: Cow<'a, str>,
    #[serde(borrow)]
    pub nodename: Cow<'a, str>,
    #[serde(borrow)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub pod: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    /// What a scrape without `honorLabels` makes of a series' own `namespace`.
    #[serde(borrow)]
    pub exported_namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub profile: Cow<'a, str>,
}

/// Cuts an answer into its samples and its envelope.
pub fn splitter() -> Splitter {
    Splitter::array("result", 2)
}

/// `None` unless the sample is a finite number.
pub fn read_sample(object: &[u8]) -> Option<(Labels<'_>, f64)> {
    #[derive(Deserialize)]
    struct Sample<'a> {
        #[serde(borrow)]
        metric: Labels<'a>,
        value: (IgnoredAny, &'a str),
    }
    let sample: Sample<'_> = serde_json::from_slice(object).ok()?;
    let value: f64 = sample.value.1.parse().ok()?;
    value.is_finite().then_some((sample.metric, value))
}

/// One series of a matrix, as `count` samples that are `step` seconds apart and begin at `first`.
pub fn read_series(object: &[u8], first: i64, step: i64, count: usize) -> Option<(Labels<'_>, Samples)> {
    #[derive(Deserialize)]
    struct Series<'a> {
        #[serde(borrow)]
        metric: Labels<'a>,
        values: Vec<(f64, &'a str)>,
    }
    let series: Series<'_> = serde_json::from_slice(object).ok()?;
    let mut samples = vec![None; count];
    for (time, value) in series.values {
        let index = usize::try_from(((time - first as f64) / step as f64).round() as i64).ok();
        if let Some(sample) = index.and_then(|index| samples.get_mut(index)) {
            *sample = value.parse().ok().filter(|value: &f32| value.is_finite() && *value >= 0.0);
        }
    }
    Some((series.metric, samples))
}

/// Says why the samples that this envelope held are void, if they are.
pub fn check_envelope(envelope: &[u8], result_type: &str) -> Result<(), String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        status: String,
        error: Option<String>,
        data: Option<Data>,
        warnings: Option<Vec<String>>,
        /// VictoriaMetrics says so when some of its storage nodes did not answer.
        is_partial: Option<bool>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        result_type: String,
    }
    let reply: Reply = serde_json::from_slice(envelope).map_err(|err| err.to_string())?;
    let Some(data) = reply.data.filter(|_| reply.status == "success") else {
        return Err(reply.error.unwrap_or_else(|| "it holds no result".to_owned()));
    };
    if data.result_type != result_type {
        return Err(format!("the query gives a {}, not a {result_type}", data.result_type));
    }
    if reply.is_partial == Some(true) {
        return Err("it is partial, as some of the storage did not answer".to_owned());
    }
    // PromQL's remarks are about the query. Any other warning means that data is missing.
    let warning = reply.warnings.iter().flatten().find(|warning| !warning.starts_with("PromQL"));
    warning.map_or(Ok(()), |warning| Err(format!("it may be partial: {warning}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const REPLY: &str = r#"{"status":"success","data":{"resultType":"vector","result":[
        {"metric":{"instance":"n1","job":"x"},"value":[1.5,"0.25"]},
        {"metric":{"instance":"n2"},"value":[1.5,"NaN"]},
        {"metric":{"instance":"n3"},"value":[1.5,"+Inf"]},
        {"metric":{"instance":"n4"},"histogram":[1.5,{}]}]}}"#;

    fn read(reply: &[u8]) -> Result<Vec<(String, f64)>, String> {
        let (mut splitter, mut samples) = (splitter(), Vec::new());
        splitter
            .feed(reply, |object| {
                samples
                    .extend(read_sample(object).map(|(labels, value)| (labels.instance.into_owned(), value)));
            })
            .map_err(|err| err.to_string())?;
        check_envelope(&splitter.finish().map_err(|err| err.to_string())?, "vector").map(|()| samples)
    }

    #[test]
    fn only_finite_samples_count() {
        assert_eq!(read(REPLY.as_bytes()), Ok(vec![("n1".to_owned(), 0.25)]));
    }

    #[test]
    fn a_series_has_gaps_where_it_has_no_finite_sample_and_none_outside_its_range() {
        let series = br#"{"metric":{},"values":[[0,"9"],[300,"1.5"],[900,"NaN"],[1200,"2"],[1e300,"9"]]}"#;
        assert_eq!(read_series(series, 300, 300, 4).unwrap().1, [Some(1.5), None, None, Some(2.0)]);
    }

    #[test]
    fn a_failed_partial_or_scalar_answer_is_an_error_that_says_so() {
        let vector = r#""data":{"resultType":"vector","result":[]}"#;
        for (reply, words) in [
            (r#"{"status":"error","error":"too many samples"}"#.to_owned(), "too many samples"),
            (format!(r#"{{"status":"success",{vector},"warnings":["store down"]}}"#), "partial: store down"),
            (
                r#"{"status":"success","data":{"resultType":"scalar","result":[1,"2"]}}"#.to_owned(),
                "a scalar",
            ),
            (format!(r#"{{"status":"success","isPartial":true,{vector}}}"#), "it is partial"),
            ("<html>Sign in</html>".to_owned(), "expected value"),
        ] {
            assert!(read(reply.as_bytes()).unwrap_err().contains(words), "{reply}");
        }
        let remark = format!(
            r#"{{"status":"success","isPartial":false,{vector},"warnings":["PromQL warning: odd"]}}"#
        );
        assert_eq!(read(remark.as_bytes()), Ok(vec![]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_reply_never_panics_or_yields_a_wild_number(
            damage in prop::collection::vec((0..REPLY.len(), any::<u8>()), 1..4), end in 0..REPLY.len(),
        ) {
            let mut reply = REPLY.as_bytes().to_vec();
            prop_assert!(read(&reply[..end]).is_err());
            for (at, byte) in damage {
                reply[at] = byte;
            }
            prop_assert!(read(&reply).unwrap_or_default().iter().all(|(_, value)| value.is_finite()));
        }
    }
}
