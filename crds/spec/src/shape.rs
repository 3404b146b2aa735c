//! Holds a document against the schema that the CRD is made from.
//!
//! serde stops at the first fault; this finds them all, and hands serde a value that it will accept.

use std::sync::LazyLock;

use schemars::{Schema, generate::SchemaSettings};
use serde_json::{Map, Value as Json, json};

use crate::{Problems, Spec, bare, node::Node, suggestion};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Spec>()
});

/// What q's `meta` and other databases call the common column types.
const OTHER_NAMES: [(&str, &str); 9] = [
    ("p", "timestamp"),
    ("n", "timespan"),
    ("s sym", "symbol"),
    ("f double float64", "float"),
    ("j bigint int64", "long"),
    ("i integer int32", "int"),
    ("b bool", "boolean"),
    ("c", "char"),
    ("C str text varchar", "string"),
];

#[derive(Default)]
pub(crate) struct Findings {
    pub problems: Problems,
    pub warnings: Problems,
}

impl Findings {
    /// Gives a spec if enough of it could be read to go on checking, even though there may be problems.
    pub fn read_spec(&mut self, node: &Node) -> Option<Spec> {
        let json = self.fit(node, SCHEMA.as_value(), "spec")?;
        serde_json::from_value(json)
            .inspect_err(|error| {
                if self.problems.0.is_empty() {
                    self.problems.add("spec", error);
                }
            })
            .ok()
    }

    /// `None` when the node is unusable, which has then been reported.
    fn fit(&mut self, node: &Node, schema: &Json, path: &str) -> Option<Json> {
        let expected = match (schema["type"].as_str(), node) {
            (Some("object"), Node::Map(_)) if schema["x-kubernetes-preserve-unknown-fields"] == true => {
                self.warn_of_readings(node, path, bare::is_surprising);
                return Some(node.to_json());
            }
            (Some("object"), Node::Map(_)) => return self.fit_map(node, schema, path),
            (Some("object"), _) => "a map of fields",
            (Some("array"), Node::List(items)) => return self.fit_list(items, schema, path),
            (Some("array"), _) => "a list",
            (Some("string"), Node::Text(text)) => return self.fit_text(text, schema, path),
            (Some("string"), Node::Bare(_, text)) => {
                self.warn_of_quotes(text, path);
                return self.fit_text(text, schema, path);
            }
            (Some("string"), _) => "text",
            (Some("integer"), Node::Bare(number, _)) if number.is_i64() => {
                self.warn_of_readings(node, path, bare::is_surprising);
                return self.within(number.as_i64()?, schema, ["minimum", "maximum"], "", path).then(|| number.clone());
            }
            (Some("integer"), Node::Text(text)) if let Ok(number) = text.parse::<i64>() => {
                self.warnings.add(path, format!("kubectl will refuse this unless it is {number}, without quotes"));
                return self.within(number, schema, ["minimum", "maximum"], "", path).then(|| json!(number));
            }
            (Some("integer"), _) => "a whole number",
            (Some("boolean"), Node::Bare(flag @ Json::Bool(_), _)) => return Some(flag.clone()),
            (Some("boolean"), Node::Text(text))
                if let Some(flag @ Json::Bool(_)) = bare::read(&text.to_lowercase()) =>
            {
                self.warnings.add(path, format!("kubectl will refuse this unless it is {flag}, without quotes"));
                return Some(flag);
            }
            (Some("boolean"), _) => "true or false",
            (_, Node::Bare(number, _)) if number.is_i64() && schema["x-kubernetes-int-or-string"] == true => {
                self.warn_of_readings(node, path, bare::is_surprising);
                return Some(json!(number.to_string()));
            }
            (_, Node::Text(text) | Node::Bare(_, text)) if schema["x-kubernetes-int-or-string"] == true => {
                if matches!(node, Node::Bare(..)) {
                    self.warn_of_quotes(text, path);
                }
                return Some(json!(text));
            }
            _ if schema["x-kubernetes-int-or-string"] == true => "a quantity, such as 10Gi",
            _ => match values(node) {
                Some(values) => {
                    self.warn_of_readings(node, path, bare::is_respelled);
                    return Some(json!(values));
                }
                None => "a value or a list of values",
            },
        };
        self.problems.add(path, format!("expected {expected}, found {}", node.describe()));
        None
    }

    fn fit_map(&mut self, node: &Node, schema: &Json, path: &str) -> Option<Json> {
        let properties = schema["properties"].as_object();
        let mut fitted = Map::new();
        let mut usable = true;
        for (name, child) in node.fields() {
            let path = format!("{path}.{name}");
            match properties.map_or(schema.get("additionalProperties"), |known| known.get(name)) {
                // Usually its users were commented out, and taking it as absent would let anyone in.
                Some(_) if matches!(child, Node::Null) && path == "spec.credentials" => {
                    self.problems.add(path, "is empty: list its users, or remove the field");
                }
                Some(_) if matches!(child, Node::Null) => {}
                Some(schema) => match self.fit(child, schema, &path) {
                    Some(json) => _ = fitted.insert(name.into(), json),
                    // Its default would stand in, and set off complaints about other fields.
                    None => usable = false,
                },
                None => {
                    let known = properties.into_iter().flat_map(Map::keys).map(String::as_str);
                    self.problems.add(path, format!("unknown field{}", suggestion(name, known)));
                }
            }
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            if matches!(node.field(name), Node::Null) {
                self.problems.add(format!("{path}.{name}"), "this field is required");
            }
        }
        self.within(fitted.len() as i64, schema, ["minProperties", "maxProperties"], "the number of entries ", path);
        usable.then_some(Json::Object(fitted))
    }

    fn fit_list(&mut self, items: &[Node], schema: &Json, path: &str) -> Option<Json> {
        let fits = self.within(items.len() as i64, schema, ["minItems", "maxItems"], "the number of items ", path);
        let fit_item = |(index, item)| self.fit(item, &schema["items"], &format!("{path}[{index}]"));
        let fitted: Vec<_> = items.iter().enumerate().map(fit_item).collect();
        fitted.into_iter().collect::<Option<Json>>().filter(|_| fits)
    }

    /// Patterns are left to `validate`, which can say in words what they mean.
    fn fit_text(&mut self, text: &str, schema: &Json, path: &str) -> Option<Json> {
        let choices: Vec<_> = schema["enum"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
        if !choices.is_empty() && !choices.contains(&text) {
            let known_as = OTHER_NAMES
                .iter()
                .find(|(other, ours)| other.split(' ').any(|it| it == text) && choices.contains(ours));
            let reason = match suggestion(known_as.map_or(text, |(_, ours)| ours), choices.iter().copied()) {
                nearest if nearest.is_empty() => format!("{text:?} is not one of {}", choices.join(", ")),
                nearest => format!("{text:?} is not a known value{nearest}"),
            };
            self.problems.add(path, reason);
            return None;
        }
        self.within(text.chars().count() as i64, schema, ["minLength", "maxLength"], "the length ", path)
            .then(|| json!(text))
    }

    fn within(&mut self, found: i64, schema: &Json, bounds: [&str; 2], subject: &str, path: &str) -> bool {
        let allowed = match bounds.map(|bound| schema[bound].as_i64()) {
            [Some(least), Some(most)] if found < least || found > most => format!("from {least} to {most}"),
            [Some(least), _] if found < least => format!("at least {least}"),
            [_, Some(most)] if found > most => format!("at most {most}"),
            _ => return true,
        };
        self.problems.add(path, format!("{subject}must be {allowed}, found {found}"));
        false
    }

    /// For places that take any type, where kubectl refuses nothing and the spelling is lost.
    fn warn_of_readings(&mut self, node: &Node, path: &str, is_doubtful: fn(&Json, &str) -> bool) {
        match node {
            Node::Bare(Json::Null, word) => self.warn_of_quotes(word, path),
            Node::Bare(value, word) if is_doubtful(value, word) => {
                self.warnings
                    .add(path, format!("{word} is read as {value}, here and by kubectl; in quotes it is text"));
            }
            Node::List(items) => {
                (0..).zip(items).for_each(|(at, it)| self.warn_of_readings(it, &format!("{path}[{at}]"), is_doubtful));
            }
            _ => node.fields().for_each(|(key, it)| self.warn_of_readings(it, &format!("{path}.{key}"), is_doubtful)),
        }
    }

    pub fn warn_of_quotes(&mut self, text: &str, path: &str) {
        self.warnings.add(path, format!("kubectl will refuse this unless it is in quotes: {text:?}"));
    }
}

/// As the operator would get them from the API server.
fn values(node: &Node) -> Option<Vec<String>> {
    let text = |node: &Node| match node {
        Node::Bare(value, _) if !value.is_null() => Some(value.to_string()),
        _ => node.text().map(String::from),
    };
    match node {
        Node::List(items) => items.iter().map(text).collect(),
        one => text(one).map(|text| vec![text]),
    }
}
