//! Holds Berth's requests and the stand-in's replies to GitHub's OpenAPI description.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{LazyLock, Mutex},
};

use berth_harness::github::{Exchange, Operation};
use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value, json};

use super::{Account, connect, start};
use crate::forge::MARKER;

static DESCRIPTION: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("openapi.json")).unwrap());

const BY_ID: &str = "GET /repositories/{id}";
/// What [`BY_ID`], which is where this one redirects to, is held to instead.
const BY_NAME: &str = "GET /repos/{owner}/{repo}";

pub fn check(exchange: &Exchange) -> Result<(), String> {
    let name = operation_of(exchange).ok_or("GitHub has no such operation")?;
    let operation = &DESCRIPTION["operations"][if name == BY_ID { BY_NAME } else { name }];
    validate(&operation["request"], &exchange.body)?;
    let Some(status) = exchange.status else { return Ok(()) };
    match &operation["responses"][status.to_string()] {
        // The description leaves out conditional requests, and the errors that any route can give.
        Value::Null if status == 304 => validate(&json!({ "type": "null" }), &exchange.reply),
        Value::Null if status >= 400 => validate(&json!({ "$ref": "#/$defs/basic-error" }), &exchange.reply),
        Value::Null => Err(format!("the operation never answers {status}")),
        schema => validate(schema, &exchange.reply),
    }
}

fn operation_of(exchange: &Exchange) -> Option<&'static str> {
    let line = format!("{} {}", exchange.method, exchange.path.strip_prefix("/api/v3")?);
    let described = DESCRIPTION["operations"].as_object()?.keys().map(String::as_str);
    described.chain([BY_ID]).find(|template| {
        template.split('/').count() == line.split('/').count()
            && template
                .split('/')
                .zip(line.split('/'))
                .all(|(part, given)| part == given || part.starts_with('{'))
    })
}

fn validate(schema: &Value, instance: &Value) -> Result<(), String> {
    // Compiling takes far longer than validating, and the tests use few schemas.
    static COMPILED: Mutex<BTreeMap<String, (Schemas, SchemaIndex)>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap();
    let (schemas, index) = compiled.entry(schema.to_string()).or_insert_with(|| {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        compiler
            .add_resource("urn:github", json!({ "allOf": [schema], "$defs": DESCRIPTION["$defs"] }))
            .unwrap();
        let index = compiler.compile("urn:github", &mut schemas).unwrap();
        (schemas, index)
    });
    schemas.validate(instance, *index).map_err(|error| format!("{error:#}"))
}

#[tokio::test]
async fn berth_uses_every_operation_in_the_extract_and_only_one_is_undescribed() {
    let (github, _) = start(Account::User);
    for (account, name) in [(Account::User, "one"), (Account::Organisation, "two"), (Account::App, "three")] {
        let forge = connect(github.settings(account));
        forge.check().await.unwrap();
        forge.inspect(&forge.create(name, MARKER).await.unwrap()).await.unwrap();
    }
    let log = github.log();
    let used: HashSet<_> = log.iter().filter_map(operation_of).collect();
    assert_eq!(used.len(), DESCRIPTION["operations"].as_object().unwrap().len() + 1);
    assert_eq!(DESCRIPTION["undescribed"], json!([BY_ID]));
    for exchange in log {
        assert!(exchange.header("user-agent").unwrap().starts_with("berth/"));
        assert_eq!(exchange.header("x-github-api-version"), Some("2022-11-28"));
    }
}

#[tokio::test]
async fn an_exchange_that_departs_from_the_description_is_noticed() {
    let (github, forge) = start(Account::User);
    forge.create("demo", MARKER).await.unwrap();
    let creation =
        github.log().into_iter().find(|exchange| exchange.operation == Operation::CreateRepository).unwrap();
    let departures: [fn(&mut Exchange); 6] = [
        |exchange| exchange.body["privat"] = true.into(),
        |exchange| exchange.body["private"] = "true".into(),
        |exchange| exchange.path.push('/'),
        |exchange| exchange.status = Some(200),
        |exchange| exchange.reply["id"] = "1".into(),
        |exchange| exchange.reply["owner"] = json!({}),
    ];
    for (index, depart) in departures.into_iter().enumerate() {
        let mut exchange = creation.clone();
        depart(&mut exchange);
        assert!(check(&exchange).is_err(), "departure {index}");
    }
}
