//! Calling the API as an application, an owner or a person, in plain HTTP.

use berth_client::Client;
use berth_harness::server::Server;
use reqwest::{RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

/// Whoever holds a key or a token.
#[derive(Clone)]
pub struct Who {
    http: reqwest::Client,
    url: String,
    /// Of the application, owner or token.
    pub id: String,
    /// Empty for someone who has none.
    pub key: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string, if it is not JSON.
    pub body: Value,
}

impl Who {
    pub fn operator(server: &Server) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { http, url: server.url.clone(), id: "default".into(), key: server.key.clone() }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self.clone() }
    }

    /// The same caller at another replica.
    pub fn at(&self, server: &Server) -> Self {
        Self { url: server.url.clone(), ..self.clone() }
    }

    pub fn client(&self) -> Client {
        Client::new(&self.url, &self.key).unwrap()
    }

    /// `operation` is a method and a path, such as `GET /v1/owners`.
    pub fn request(&self, operation: &str) -> RequestBuilder {
        let (method, path) = operation.split_once(' ').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        if self.key.is_empty() { request } else { request.bearer_auth(&self.key) }
    }

    pub async fn call(&self, operation: &str) -> Reply {
        Reply::to(self.request(operation)).await
    }

    pub async fn send(&self, operation: &str, body: Value) -> Reply {
        Reply::to(self.request(operation).json(&body)).await
    }

    /// Posts to a collection whose answer holds a secret, and gives whoever holds that.
    pub async fn mint(&self, path: &str, body: Value) -> Self {
        let made = self.send(&format!("POST {path}"), body).await.ok();
        let key = text(made.get("key").unwrap_or(&made["token"]));
        Self { id: text(&made["id"]), key, ..self.clone() }
    }

    pub async fn application(&self, name: &str) -> Self {
        self.mint("/v1/applications", json!({"name": name})).await
    }

    pub async fn owner(&self, name: &str) -> Self {
        let id = text(&self.send("POST /v1/owners", json!({"name": name})).await.ok()["id"]);
        Self { id: id.clone(), ..self.mint(&format!("/v1/owners/{id}/keys"), json!({})).await }
    }

    pub async fn person(&self, project: &str, subject: &str, role: &str) -> Self {
        let token = json!({"subject": subject, "name": subject.to_uppercase(), "role": role});
        self.mint(&format!("/v1/projects/{project}/tokens"), token).await
    }

    /// Gives the id of the canvas's project once it runs.
    pub async fn open(&self, canvas: &str) -> String {
        let create = "POST /v1/projects?wait=true&timeout_seconds=120";
        let project = self.send(create, json!({"canvas_id": canvas})).await.ok();
        assert_eq!(project["state"], "running", "{project}");
        text(&project["id"])
    }

    pub async fn close(&self, project: &str) {
        let closed =
            self.call(&format!("POST /v1/projects/{project}/close?wait=true&timeout_seconds=120")).await;
        assert_eq!(closed.ok()["state"], "closed");
    }

    /// One field of each item on a list's first page.
    pub async fn listed(&self, path: &str, field: &str) -> Vec<Value> {
        let page = self.call(&format!("GET {path}")).await.ok();
        page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = response.text().await.unwrap();
        Self { status, headers, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{} {}", self.status, self.body);
        self.body
    }

    /// The status and the problem's code.
    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.body["code"].as_str().unwrap_or(""))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}
