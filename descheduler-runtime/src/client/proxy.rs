//! Chooses a proxy as Go programs do, kubectl among them.

use std::net::IpAddr;

use http::Uri;
use http::uri::InvalidUri;
use ipnet::IpNet;

const SOCKS_PORT: u16 = 1080;

/// The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` give for a server.
pub fn proxy_for(server: &Uri) -> Result<Option<Uri>, InvalidUri> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, environment: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>, InvalidUri> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|text| !text.trim().is_empty())
    };
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(usual_port);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let exemptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_local || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, port)) {
        return Ok(None);
    }
    variable(name).as_deref().map(parse).transpose()
}

/// Whether one entry of `NO_PROXY` covers a server. One that makes no sense covers none.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let (name, only_port) = match entry.rsplit_once(':') {
        // A bare IPv6 address has colons of its own.
        Some((name, only_port)) if name.ends_with(']') || !name.contains(':') => (name, Some(only_port)),
        _ => (entry, None),
    };
    let name = name.trim_matches(['[', ']']);
    let covers_host = match host.parse::<IpAddr>() {
        _ if name == "*" => true,
        Ok(address) => {
            name.parse() == Ok(address) || name.parse().is_ok_and(|net: IpNet| net.contains(&address))
        }
        Err(_) => match name.trim_start_matches('*') {
            "" => false,
            suffix if suffix.starts_with('.') => host.ends_with(suffix),
            _ => host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
        },
    };
    covers_host && only_port.is_none_or(|only| only.parse() == Ok(port))
}

/// A proxy's address, with the scheme and the port that may be left out.
pub fn parse(text: &str) -> Result<Uri, InvalidUri> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    let url: Uri = format!("{}://{rest}", scheme.to_lowercase()).parse()?;
    match url.authority() {
        Some(place) if is_socks(&url) && place.port().is_none() => {
            format!("socks5://{place}:{SOCKS_PORT}").parse()
        }
        _ => Ok(url),
    }
}

fn is_socks(proxy: &Uri) -> bool {
    matches!(proxy.scheme_str(), Some("socks5" | "socks5h"))
}

/// Refuses what kube cannot do. Its own message would show the proxy's password.
pub fn check(proxy: &Uri) -> Result<(), String> {
    let has_password = proxy.authority().is_some_and(|place| place.as_str().contains('@'));
    match proxy.scheme_str().unwrap_or_default() {
        "http" | "https" => Ok(()),
        _ if is_socks(proxy) && !has_password => Ok(()),
        _ if is_socks(proxy) => {
            Err("a SOCKS5 proxy cannot be given a password; use an HTTP proxy, or `kubectl proxy`".to_owned())
        }
        other => Err(format!("a proxy's scheme must be http, https or socks5, not {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let environment = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        choose(&server.parse().unwrap(), environment).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn a_proxy_needs_no_scheme_and_no_port() {
        for (written, meant) in [
            ("proxy:3128", "http://proxy:3128/"),
            ("me:secret@proxy:3128", "http://me:secret@proxy:3128/"),
            ("SOCKS5://proxy", "socks5://proxy:1080/"),
            ("socks5h://proxy:9", "socks5h://proxy:9/"),
        ] {
            assert_eq!(
                chosen("https://api", &[("HTTPS_PROXY", ""), ("https_proxy", written)]).unwrap(),
                meant
            );
        }
        assert_eq!(chosen("http://api", &[("HTTPS_PROXY", "proxy")]), None);
        assert_eq!(chosen("http://api", &[("HTTP_PROXY", "proxy")]).unwrap(), "http://proxy/");
    }

    #[test]
    fn no_proxy_exempts_what_it_does_for_kubectl() {
        for (server, list, is_exempt) in [
            ("api.example.com", "example.com,", true),
            ("api.example.com", ",, a b ,10.0.0.0/8,:443,", false),
            ("api.example.com", "other, .EXAMPLE.com", true),
            ("api.example.com", "*.example.com", true),
            ("example.com", ".example.com", false),
            ("badexample.com", "example.com", false),
            ("api:6443", "api:6443", true),
            ("api:6443", "api:443", false),
            ("10.1.2.3", "x,*", true),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "10.1.2.3:443", true),
            ("10.1.2.3", "2.3", false),
            ("[fd00::1]", "fd00::/8", true),
            ("[fd00::1]", "fd00::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("localhost", "", true),
            ("127.1.2.3", "", true),
        ] {
            let proxy = chosen(&format!("https://{server}"), &[("HTTPS_PROXY", "proxy"), ("NO_PROXY", list)]);
            assert_eq!(proxy.is_none(), is_exempt, "{server} under {list}");
        }
    }

    #[test]
    fn a_refusal_shows_no_password() {
        for written in ["socks4://me:secret@proxy", "socks5://me:secret@proxy"] {
            assert!(!check(&parse(written).unwrap()).unwrap_err().contains("secret"));
        }
    }
}
