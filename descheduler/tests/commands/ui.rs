//! `descheduler ui` on a snapshot, asked as a browser or another site would ask it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use crate::{
    estate::{Estate, FILES, hostile},
    shell::says,
};

struct Ui {
    process: Child,
    address: String,
    token: String,
}

impl Ui {
    fn on(estate: &Estate) -> Self {
        let mut command = estate.saved().command(&format!("ui {FILES}"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let (address, token) = line.trim().trim_start_matches("http://").split_once("/?token=").unwrap();
        Self { address: address.to_owned(), token: token.to_owned(), process }
    }

    /// The whole reply. Each of `headers` ends with a line break.
    fn send(&self, request: &str, headers: &str, form: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let length = form.len();
        let head = format!("{request} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}");
        stream.write_all(format!("{head}\r\n\r\n{form}").as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    fn cookie(&self) -> String {
        format!("Cookie: descheduler-{}={}\r\n", self.address.split_once(':').unwrap().1, self.token)
    }

    fn logged_in(&self) -> String {
        format!("Host: {}\r\n{}", self.address, self.cookie())
    }

    /// Once nothing on it is still being worked out, which its version shows.
    fn page(&self, path: &str) -> String {
        let replies = std::iter::repeat_with(|| self.send(&format!("GET {path}"), &self.logged_in(), ""));
        replies.take(100_000).find(|reply| reply.contains("etag: ")).unwrap()
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn between<'t>(text: &'t str, before: &str, after: &str) -> &'t str {
    text.split_once(before).unwrap().1.split_once(after).unwrap().0
}

#[test]
fn only_the_holder_of_the_token_gets_in_and_only_from_our_own_page() {
    let ui = Ui::on(&Estate::of(4));
    let host = format!("Host: {}\r\n", ui.address);
    let entered = ui.send(&format!("GET /vms?q=erp&token={}", ui.token), &host, "");
    says(&entered, &["303", "location: /vms?q=erp\r\n", "HttpOnly; SameSite=Lax"]);

    let from_elsewhere = format!("{}Origin: http://127.0.0.1:1\r\n", ui.logged_in());
    for (request, headers, status) in [
        ("GET /vms", &host, "401"),
        ("GET /vms?token=guess", &host, "401"),
        ("GET /vms", &format!("Host: rebound.invalid\r\n{}", ui.cookie()), "403"),
        ("GET /vms", &from_elsewhere, "403"),
        ("POST /resume", &from_elsewhere, "403"),
        ("POST /resume", &ui.logged_in(), "403"),
    ] {
        let reply = ui.send(request, headers, "");
        says(&reply, &[&format!("HTTP/1.1 {status}"), "default-src 'none'", "frame-ancestors 'none'"]);
        assert!(!reply.contains("ledger") && !reply.contains("unsafe-"), "{reply}");
    }
    let own = format!("{}Origin: http://{}\r\n", ui.logged_in(), ui.address);
    says(&ui.send("POST /resume", &own, "secret=guess"), &["403", "This form is from another login"]);
}

#[test]
fn a_snapshot_shows_each_page_and_changes_nothing() {
    let ui = Ui::on(&Estate::of(4));
    says(&ui.page("/"), &["4 of 4 take workloads", "room to lose any", "A snapshot is read-only."]);
    says(&ui.page("/hosts?sort=cpu"), &["/hosts/worker-3"]);
    says(&ui.page("/hosts/worker-1"), &["of 32 cores in use", "DisksNotLiveMigratable"]);
    says(&ui.page("/hosts/worker-1/maintenance"), &["Cannot empty worker-1", "/vms/prod/ledger-1"]);
    says(&ui.page("/recommendations"), &["What Automatic mode would do", "% → "]);
    says(&ui.page("/capacity?without=nowhere"), &["no host nowhere"]);
    says(&ui.page("/rehearsal?at-once=1&hosts=worker-1"), &["ledger-1", "Rehearse again"]);
    says(&ui.page("/rules"), &["Worked out as of"]);
    says(&ui.page("/vms/prod/absent"), &["404"]);
    let found = ui.page("/vms?q=ERP-2");
    assert!(found.contains("/vms/prod/erp-2") && !found.contains("erp-1"), "{found}");

    let unchanged = format!("{}If-None-Match: {}\r\n", ui.logged_in(), between(&found, "etag: ", "\r"));
    says(&ui.send("GET /vms", &unchanged, ""), &["304"]);
}

#[test]
fn cluster_text_and_typed_text_stay_text() {
    let ui = Ui::on(&hostile(4));
    for path in
        ["/vms", "/vms/prod/ledger-1", "/hosts/worker-1/maintenance", "/vms?q=%22%3E%3Cscript%3Eforged"]
    {
        let page = ui.page(path);
        assert!(page.contains("forged") && page.matches("<script").count() == 1, "{page}");
        assert!(!page.contains(" style=") && !page.contains('\u{202e}'), "{page}");
    }
}
