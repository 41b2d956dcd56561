//! Validates requests and replies against Exoscale's OpenAPI description.

use std::collections::HashMap;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value, json};

use crate::doubles::openstack::Request;
use crate::doubles::vendor;
use crate::json::Fields;

pub struct Description {
    document: Value,
    schemas: Schemas,
    /// The schemas of the bodies, by method, path, and `request` or `reply`.
    bodies: HashMap<String, SchemaIndex>,
}

impl Description {
    pub fn load() -> Option<Self> {
        let mut document = vendor::description("exoscale-openapi.json")?;
        tighten(&mut document);
        Some(Self { document, schemas: Schemas::new(), bodies: HashMap::new() })
    }

    /// The description has no schema for an error, so only a success has a `reply`.
    pub fn violations(&mut self, request: &Request, reply: Option<&Value>) -> Vec<String> {
        let (path, method) = (request.path().trim_start_matches("/v2"), request.method.to_lowercase());
        let mut paths = self.document["paths"].as_object().unwrap().iter();
        let Some((template, item)) = paths.find(|(template, item)| fits(template, path) && item.get(&method).is_some())
        else {
            return vec!["the API has no such operation".into()];
        };
        let (name, operation) = (format!("{method} {template}"), item[&method].clone());

        let mut violations = Vec::<String>::new();
        for (parameter, value) in request.query() {
            let known = operation.list("parameters").iter().find(|it| it["in"] == "query" && it["name"] == *parameter);
            match known {
                Some(known) => {
                    violations.extend(self.check(format!("{name} {parameter}"), &known["schema"], &value.into()))
                }
                None => violations.push(format!("the operation has no parameter `{parameter}`")),
            }
        }
        match &operation["requestBody"]["content"]["application/json"]["schema"] {
            Value::Null => {
                violations.extend((!request.bytes.is_empty()).then(|| "the operation takes no body".to_owned()))
            }
            schema => violations.extend(self.check(format!("{name} request"), schema, &request.body)),
        }
        let schema = &operation["responses"]["200"]["content"]["application/json"]["schema"];
        violations.extend(reply.and_then(|reply| self.check(format!("{name} reply"), schema, reply)));
        violations
    }

    fn check(&mut self, name: String, schema: &Value, value: &Value) -> Option<String> {
        let url = format!("https://schemas.test/{}", self.bodies.len());
        let index = *self.bodies.entry(name.clone()).or_insert_with(|| {
            let mut compiler = Compiler::new();
            compiler.set_default_draft(boon::Draft::V4);
            compiler.enable_format_assertions();
            compiler
                .add_resource(&url, json!({ "allOf": [schema], "components": self.document["components"] }))
                .unwrap();
            compiler.compile(&url, &mut self.schemas).unwrap()
        });
        self.schemas.validate(value, index).err().map(|error| format!("{name}: {error:#}"))
    }
}

fn fits(template: &str, path: &str) -> bool {
    let shape = |text: &str| text.matches(['/', ':']).collect::<String>();
    let mut parts = template.split(['/', ':']).zip(path.split(['/', ':']));
    shape(template) == shape(path) && parts.all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
}

/// Forbids fields that are not described. OpenAPI allows them by default, and so would allow a misspelt field.
fn tighten(value: &mut Value) {
    if value["type"] == "object" && value.get("properties").is_some() && value.get("additionalProperties").is_none() {
        value["additionalProperties"] = false.into();
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(tighten),
        Value::Array(items) => items.iter_mut().for_each(tighten),
        _ => {}
    }
}

#[test]
fn the_check_finds_what_differs() {
    let Some(mut description) = Description::load() else { return };
    let schema = json!({ "$ref": "#/components/schemas/elastic-ip-healthcheck" });
    let mut passes = |value| description.check("a health check".into(), &schema, &value).is_none();
    assert!(passes(json!({ "mode": "tcp", "port": 6443 })));
    assert!(!passes(json!({ "mode": "tcp" })));
    assert!(!passes(json!({ "mode": "tcp", "port": 6443, "interval": 4 })));
    assert!(!passes(json!({ "mode": "tcp", "port": 6443, "strikes_ok": 1 })));
    assert!(fits("/instance/{id}:stop", "/instance/1:stop") && !fits("/instance/{id}", "/instance/1:stop"));
}
