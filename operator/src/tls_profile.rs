//! OpenShift's TLS security profile, in the terms of the descheduler's flags.

use serde_json::{Value, json};

/// OpenSSL's name and IANA's for each TLS 1.2 suite that the descheduler speaks. These are also the
/// ones that it has in common with the profiles Old and Intermediate.
const TLS12_SUITES: [(&str, &str); 6] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"),
];
const TLS13_SUITES: [&str; 3] =
    ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];

/// `spec.observedConfig.servingInfo` for an APIServer.
pub fn serving_info(api_server: &Value) -> Value {
    let profile = &api_server["spec"]["tlsSecurityProfile"];
    let custom = &profile["custom"];
    let (version, allowed) = match profile["type"].as_str() {
        Some("Modern") => (Some("VersionTLS13"), None),
        Some("Custom") => (custom["minTLSVersion"].as_str(), custom["ciphers"].as_array()),
        _ => (None, None),
    };
    let tls12: Vec<&str> = TLS12_SUITES
        .iter()
        .filter(|_| version != Some("VersionTLS13"))
        .filter(|(name, _)| allowed.is_none_or(|allowed| allowed.iter().any(|cipher| cipher == name)))
        .map(|&(_, iana)| iana)
        .collect();
    // Nothing older than TLS 1.2 is ever offered, and 1.2 only with a suite that the profile allows.
    let version = if tls12.is_empty() { "VersionTLS13" } else { "VersionTLS12" };
    let suites = [&TLS13_SUITES[..], &tls12].concat();
    json!({"minTLSVersion": version, "cipherSuites": suites})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn never_offers_more_than_the_profile_allows() {
        let custom = |cipher| json!({"type": "Custom", "custom": {"minTLSVersion": "VersionTLS11", "ciphers": [cipher]}});
        for (profile, version, tls12_suites) in [
            (Value::Null, "VersionTLS12", 6),
            (json!({"type": "Old"}), "VersionTLS12", 6),
            (json!({"type": "Modern"}), "VersionTLS13", 0),
            (custom("ECDHE-RSA-AES256-GCM-SHA384"), "VersionTLS12", 1),
            (custom("DES-CBC3-SHA"), "VersionTLS13", 0),
        ] {
            let info = serving_info(&json!({"spec": {"tlsSecurityProfile": profile}}));
            assert_eq!(info["minTLSVersion"], version, "{profile}");
            assert_eq!(info["cipherSuites"].as_array().unwrap().len(), 3 + tls12_suites, "{profile}");
        }
    }
}
