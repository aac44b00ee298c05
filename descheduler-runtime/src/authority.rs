//! A serving certificate under an authority of our own, for a client that can be told whom to trust.
//!
//! Each authority signs one certificate, and its key is then thrown away. So a renewal makes both anew, and
//! the previous pair serves on until clients have had time to learn of the new authority.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::tls::ring_provider;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(120 * 24);
/// A certificate is valid from the midnight before yesterday, so this leaves an overlap of one to two days.
const ESTABLISHED_AFTER: SignedDuration = SignedDuration::from_hours(3 * 24);
const PREVIOUS: &str = "previous-";

/// A Secret's `data`.
pub type Data = BTreeMap<String, Vec<u8>>;

/// The certificates for one host name.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificates {
    current: Issued,
    previous: Option<Issued>,
}

/// In PEM.
#[derive(Clone, PartialEq, Eq)]
struct Issued {
    host: String,
    authority: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Certificates {
    /// Keeps what is `stored` and still good, and replaces what is missing, damaged or soon to expire.
    pub fn renewed(stored: &Data, host: &str, now: Timestamp) -> Result<Self, rcgen::Error> {
        let read = |prefix| Issued::read(stored, prefix, host).filter(|issued| issued.is_valid_at(now));
        match read("") {
            Some(current) if current.is_valid_at(now + RENEW_BEFORE) => {
                Ok(Self { current, previous: read(PREVIOUS) })
            }
            previous => Ok(Self { current: Issued::new(host, now)?, previous }),
        }
    }

    pub fn data(&self) -> Data {
        let mut data = Data::new();
        self.current.write(&mut data, "");
        if let Some(previous) = &self.previous {
            previous.write(&mut data, PREVIOUS);
        }
        data
    }

    /// The authorities that a client must trust.
    pub fn bundle(&self) -> Vec<u8> {
        let all = [&self.current].into_iter().chain(&self.previous);
        all.flat_map(|issued| issued.authority.iter().copied()).collect()
    }

    fn to_serve(&self, now: Timestamp) -> &Issued {
        match &self.previous {
            Some(previous) if !self.current.is_valid_at(now - ESTABLISHED_AFTER) => previous,
            _ => &self.current,
        }
    }
}

impl Issued {
    fn new(host: &str, now: Timestamp) -> Result<Self, rcgen::Error> {
        let params = |names: Vec<String>, subject: String| {
            let midnight = |time: Timestamp| {
                let date = jiff::tz::Offset::UTC.to_datetime(time);
                rcgen::date_time_ymd(
                    date.year().into(),
                    date.month().unsigned_abs(),
                    date.day().unsigned_abs(),
                )
            };
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, subject);
            params.not_before = midnight(now - DAY);
            params.not_after = midnight(now + LIFETIME);
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(Vec::new(), format!("descheduler authority {}", now.as_second()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut leaf = params(vec![host.to_owned()], "descheduler".to_owned())?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        Ok(Self {
            host: host.to_owned(),
            certificate: leaf.signed_by(&key, &authority)?.pem().into(),
            authority: authority.pem().into(),
            key: key.serialize_pem().into(),
        })
    }

    fn read(data: &Data, prefix: &str, host: &str) -> Option<Self> {
        let file = |name| data.get(&format!("{prefix}{name}")).cloned();
        let host = host.to_owned();
        Some(Self { host, authority: file("ca.crt")?, certificate: file("tls.crt")?, key: file("tls.key")? })
    }

    fn write(&self, data: &mut Data, prefix: &str) {
        for (name, pem) in
            [("ca.crt", &self.authority), ("tls.crt", &self.certificate), ("tls.key", &self.key)]
        {
            data.insert(format!("{prefix}{name}"), pem.clone());
        }
    }

    /// `None` unless the key is the certificate's.
    fn certified_key(&self) -> Option<CertifiedKey> {
        let certificate = CertificateDer::from_pem_slice(&self.certificate).ok()?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).ok()?;
        CertifiedKey::from_der(vec![certificate], key, &ring_provider()).ok()
    }

    fn is_valid_at(&self, time: Timestamp) -> bool {
        self.verify(&self.authority, time).is_some()
    }

    /// Checks it as a client would that trusts `bundle`.
    fn verify(&self, bundle: &[u8], time: Timestamp) -> Option<()> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), ring_provider().into());
        let host = ServerName::try_from(self.host.as_str()).ok()?;
        let time = UnixTime::since_unix_epoch(time.as_duration().try_into().ok()?);
        let key = self.certified_key()?;
        verifier.build().ok()?.verify_server_cert(key.cert.first()?, &[], &host, &[], time).ok().map(drop)
    }
}

/// What a server presents. Until it has been given certificates, every handshake fails at once.
#[derive(Debug, Default)]
pub struct Presented(Mutex<Option<Arc<CertifiedKey>>>);

impl Presented {
    pub fn set(&self, certificates: &Certificates, now: Timestamp) {
        let key = certificates.to_serve(now).certified_key().map(Arc::new);
        *self.0.lock() = key;
    }
}

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "hook.home.svc";
    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    #[test]
    fn through_two_renewals_a_client_that_is_half_a_day_behind_trusts_what_is_served() {
        let mut known = Certificates::renewed(&Data::new(), HOST, START).unwrap();
        let mut renewals = 0;
        for half_days in 0..2 * 500 {
            let now = START + DAY / 2 * half_days;
            let next = Certificates::renewed(&known.data(), HOST, now).unwrap();
            assert!(next.to_serve(now).verify(&known.bundle(), now).is_some(), "at {now}");
            renewals += usize::from(next.current != known.current);
            known = next;
        }
        assert_eq!(renewals, 2);
    }

    #[test]
    fn whatever_is_damaged_foreign_or_expired_is_replaced_at_once() {
        let made = |host| Certificates::renewed(&Data::new(), host, START).unwrap().data();
        let (good, other) = (made(HOST), made(HOST));
        let mut cases = vec![(made("other.home.svc"), START), (good.clone(), START + LIFETIME + DAY)];
        for name in good.keys() {
            for content in [b"junk".to_vec(), other[name].clone()] {
                let mut damaged = good.clone();
                damaged.insert(name.clone(), content);
                cases.push((damaged, START));
            }
        }
        for (stored, now) in cases {
            let renewed = Certificates::renewed(&stored, HOST, now).unwrap();
            assert!(renewed.previous.is_none() && renewed.data() != stored);
            assert!(renewed.to_serve(now).verify(&renewed.bundle(), now).is_some());
        }
    }
}
