//! A document as it was written, before any field has a type.
//!
//! YAML reads the symbol `1.10` as a number and `TRUE` as a boolean. A node keeps the text as well, so that a field
//! which wants text gets what the user typed. Which words are numbers and booleans is as kubectl has it.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value as Json;
use serde_yaml::Value as Yaml;

use crate::bare;

#[derive(Clone)]
pub(crate) enum Node {
    Null,
    Text(String),
    /// A number or a boolean, and its spelling.
    Bare(Json, String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// One node for each document of a YAML stream.
    pub fn parse_documents(text: &str) -> Result<Vec<Self>, serde_yaml::Error> {
        let documents = || serde_yaml::Deserializer::from_str(text);
        documents()
            .zip(documents())
            .map(|(first, again)| Spelling(&Yaml::deserialize(first)?, text).deserialize(again))
            .collect()
    }

    /// A field that is absent reads as null, as it does to Kubernetes.
    pub fn field(&self, name: &str) -> &Self {
        self.fields().find(|(key, _)| *key == name).map_or(&Self::Null, |(_, node)| node)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = if let Self::Map(entries) = self { entries.as_slice() } else { &[] };
        entries.iter().map(|(key, node)| (key.as_str(), node))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Bare(_, text) => Some(text),
            _ => None,
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Text(text) => text.as_str().into(),
            Self::Bare(json, _) => json.clone(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(_) => self.fields().map(|(key, node)| (key, node.to_json())).collect(),
        }
    }

    /// What to call it after "found".
    pub fn describe(&self) -> String {
        match self {
            Self::Null => "nothing".into(),
            Self::Text(text) => format!("{text:?}"),
            Self::Bare(_, text) => text.clone(),
            Self::List(_) => "a list".into(),
            Self::Map(_) => "a map".into(),
        }
    }
}

impl From<&Json> for Node {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::String(text) => Self::Text(text.clone()),
            Json::Bool(_) | Json::Number(_) => Self::Bare(json.clone(), json.to_string()),
            Json::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Json::Object(fields) => Self::Map(fields.iter().map(|(key, value)| (key.clone(), value.into())).collect()),
        }
    }
}

/// A second reading of a value. The parser gives a scalar's spelling only to a reader that asks for a string, and the
/// first reading says where the scalars are. It also has the whole file.
struct Spelling<'a>(&'a Yaml, &'a str);

impl<'de> DeserializeSeed<'de> for Spelling<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Node, D::Error> {
        match self.0 {
            Yaml::Null => serde::de::IgnoredAny::deserialize(reader).map(|_| Node::Null),
            // No JSON holds it, so it can only have been meant as text.
            Yaml::Number(number) if !number.is_finite() => Ok(Node::Bare(Json::Null, String::deserialize(reader)?)),
            Yaml::String(_) | Yaml::Bool(_) | Yaml::Number(_) => {
                reader.deserialize_str(Scalar { file: self.1, is_key: false })
            }
            Yaml::Sequence(_) => reader.deserialize_seq(self),
            Yaml::Mapping(_) => reader.deserialize_map(self),
            Yaml::Tagged(_) => Err(serde::de::Error::custom("a value that starts with ! must be in quotes")),
        }
    }
}

impl<'de> Visitor<'de> for Spelling<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        for item in self.0.as_sequence().into_iter().flatten() {
            items.extend(list.next_element_seed(Spelling(item, self.1))?);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        let mut has_merged = false;
        for (_, value) in self.0.as_mapping().into_iter().flatten() {
            let key = Scalar { file: self.1, is_key: true };
            let Some((key, node)) = map.next_entry_seed(key, Spelling(value, self.1))? else { break };
            let key = key.text().unwrap_or_default();
            has_merged |= key == "<<";
            // YAML's merge key. For kubectl whatever comes later wins, but in a list of maps the earlier one does.
            let given = match node {
                Node::Map(fields) if key == "<<" => fields,
                Node::List(maps) if key == "<<" => {
                    maps.iter().rev().flat_map(Node::fields).map(|(key, node)| (key.into(), node.clone())).collect()
                }
                node => vec![(key.into(), node)],
            };
            for entry in given {
                if has_merged {
                    entries.retain(|(known, _)| *known != entry.0);
                }
                entries.push(entry);
            }
        }
        Ok(Node::Map(entries))
    }
}

/// Tells a bare word from one in quotes, by where in the file the parser lends it from.
struct Scalar<'a> {
    file: &'a str,
    is_key: bool,
}

impl<'de> DeserializeSeed<'de> for Scalar<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Node, D::Error> {
        reader.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Scalar<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_borrowed_str<E: serde::de::Error>(self, word: &str) -> Result<Node, E> {
        let is_bare = |(before, rest): (&str, &str)| {
            !rest[word.len()..].starts_with(['"', '\'']) && !before.trim_end().ends_with("!!str")
        };
        let place = self.file.split_at_checked(word.as_ptr().addr().wrapping_sub(self.file.as_ptr().addr()));
        match bare::read(word).filter(|_| place.is_some_and(is_bare)) {
            Some(value) if self.is_key && bare::is_respelled(&value, word) => {
                Err(E::custom(format!("kubectl would read the name {word} as {value}, so it must be in quotes")))
            }
            Some(value) => Ok(Node::Bare(value, word.into())),
            None => self.visit_str(word),
        }
    }
}
