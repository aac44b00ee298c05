//! The view against a scripted server, for the answers that a real one gives only when it is ill.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const MAX_AGE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

struct Server(TcpListener);

/// A request that has arrived. Dropping it ends the reply.
struct Call {
    line: String,
    stream: TcpStream,
}

impl Server {
    /// A view of one kind, whose first request is on its way.
    async fn viewing(kind: Kind) -> (Self, Cache) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.root_cert = Some(Vec::new());
        let mut cache = Cache::new(&config, MAX_AGE, Arc::default()).unwrap();
        assert!(futures::FutureExt::now_or_never(cache.follow([kind])).is_none());
        (Self(listener), cache)
    }

    async fn next(&self) -> Call {
        let mut reader = BufReader::new(timeout(PATIENCE, self.0.accept()).await.unwrap().unwrap().0);
        let mut head = String::new();
        while reader.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        Call { line: head.lines().next().unwrap_or_default().to_owned(), stream: reader.into_inner() }
    }

    async fn list(&self, code: u16, body: Value) {
        let call = self.next().await;
        assert!(!call.line.contains("watch="), "{}", call.line);
        call.answer(code, &body.to_string()).await;
    }

    async fn watch_from(&self, version: &str) -> Call {
        let mut call = self.next().await;
        if call.line.contains("?limit=1 ") {
            call.answer(200, &page(&[], version, "").to_string()).await;
            call = self.next().await;
        }
        assert!(call.line.contains(&format!("&resourceVersion={version}&")), "{}", call.line);
        call
    }
}

impl Call {
    async fn answer(mut self, code: u16, body: &str) -> Self {
        let reply = format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n{body}");
        self.stream.write_all(reply.as_bytes()).await.unwrap();
        self
    }
}

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}})
}

fn page(names: &[&str], version: &str, next: &str) -> Value {
    let items: Vec<_> = names.iter().map(|name| object(name, "1")).collect();
    json!({"metadata": {"resourceVersion": version, "continue": next}, "items": items})
}

fn event(kind: &str, object: Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}

fn nodes(cache: &Cache) -> Vec<String> {
    cache.last_seen().nodes().map(|node| node.name.to_string()).collect()
}

#[tokio::test]
async fn nothing_is_shown_before_the_last_page() {
    let (server, cache) = Server::viewing(Kind::Node).await;
    server.list(200, page(&["a"], "7", "more")).await;
    let second = server.next().await;
    assert!(second.line.contains("continue=more") && cache.snapshot().is_err());
    second.answer(200, &page(&["b"], "7", "").to_string()).await;
    server.watch_from("7").await;
    assert_eq!(nodes(&cache), ["a", "b"]);
}

#[tokio::test]
async fn a_watch_resumes_past_an_undecodable_object_and_from_a_bookmark() {
    let (server, cache) = Server::viewing(Kind::Node).await;
    server.list(200, page(&["a", "b"], "7", "")).await;
    let mut odd = object("odd", "9");
    odd["spec"] = "not a spec".into();
    let events = event("DELETED", object("a", "8")) + &event("ADDED", odd);
    server.watch_from("7").await.answer(200, &events).await;
    server.watch_from("9").await.answer(200, &event("BOOKMARK", object("", "12"))).await;
    server.watch_from("12").await;
    assert_eq!(nodes(&cache), ["b"]);
}

#[tokio::test]
async fn an_expired_or_garbled_watch_is_followed_by_a_list() {
    let lost_event = "{garbled}\n".to_owned() + &event("ADDED", object("later", "9"));
    let expired = event("ERROR", json!({"code": 410, "message": "too old"}));
    for (code, body) in [(200, expired.as_str()), (200, &lost_event), (200, "<html>"), (410, "")] {
        let (server, cache) = Server::viewing(Kind::Node).await;
        server.list(200, page(&["deleted"], "7", "")).await;
        server.watch_from("7").await.answer(code, body).await;
        server.list(200, page(&["added"], "20", "")).await;
        server.watch_from("20").await;
        assert_eq!(nodes(&cache), ["added"], "{body}");
    }
}

#[tokio::test]
async fn a_server_that_went_back_in_time_is_listed_again() {
    let (server, cache) = Server::viewing(Kind::Node).await;
    server.list(200, page(&["lost"], "100", "")).await;
    server.watch_from("100").await.answer(503, "").await;
    server.list(200, page(&["restored"], "99", "more")).await;
    server.list(200, page(&["restored"], "99", "")).await;
    server.watch_from("99").await;
    assert_eq!(nodes(&cache), ["restored"]);
}

#[tokio::test]
async fn neither_a_silent_watch_nor_one_that_ends_early_proves_anything() {
    let (server, cache) = Server::viewing(Kind::Node).await;
    server.list(200, page(&["a"], "7", "")).await;
    let first = server.watch_from("7").await;
    let listed = cache.shared.state.lock().proven();
    first.answer(200, "").await;
    let mut silent = Vec::new();
    while cache.check().is_ok() {
        silent.push(server.watch_from("7").await.answer(200, "").await);
    }
    assert_eq!(cache.shared.state.lock().proven(), listed);
    assert_eq!(cache.snapshot().unwrap_err().reason, PauseReason::StaleView);

    let healthy = async {
        loop {
            let _open = server.watch_from("7").await.answer(200, "").await;
            tokio::time::sleep(MAX_AGE / 3).await;
        }
    };
    tokio::select! {
        () = healthy => {}
        recovered = timeout(PATIENCE, cache.recovered()) => recovered.unwrap(),
    }
}

#[tokio::test]
async fn a_hidden_kind_is_done_without_unless_it_is_essential() {
    let forbidden = || json!({"message": "forbidden"});
    let (server, mut cache) = Server::viewing(Kind::PersistentVolume).await;
    tokio::join!(server.list(403, forbidden()), cache.follow([]));
    assert_eq!(cache.last_seen().access(Kind::PersistentVolume), descheduler_core::model::Access::Forbidden);

    let (server, mut cache) = Server::viewing(Kind::Pod).await;
    tokio::join!(server.list(403, forbidden()), cache.follow([]));
    let message = "pods have not been listed yet: forbidden".to_owned();
    assert_eq!(cache.check(), Err(Pause { reason: PauseReason::MissingRights, message }));
}

#[tokio::test]
async fn a_reply_that_is_no_list_does_not_empty_the_view() {
    let (server, mut cache) = Server::viewing(Kind::Pod).await;
    tokio::join!(server.list(200, json!({"status": "ok"})), cache.follow([]));
    assert!(cache.snapshot().is_err());
}

#[test]
fn the_view_is_as_old_as_its_oldest_kind() {
    let proven = |ago| Freshness { proven: Some(Instant::now() - ago), failure: None };
    let kinds = [(Kind::Node, proven(Duration::ZERO)), (Kind::Pod, proven(2 * MAX_AGE))].into();
    let state = State { kinds, ..State::default() };
    assert!(state.check(MAX_AGE).unwrap_err().message.starts_with("the view of pods is more than 3 s old"));
    assert_eq!(state.check(1000 * MAX_AGE), Ok(()));
}
