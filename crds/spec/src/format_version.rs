//! The format version of a role's two files, its settings and its secrets.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// It rises only for a change that an earlier release would misread. A new field with a default is not one.
const VERSION: u32 = 1;

/// Written as this release's version, and refuses to be read from a later one. A file without it is of version 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FormatVersion;

#[derive(Debug)]
pub struct LaterVersion(u32);

impl FormatVersion {
    /// For readers that hide the parser's own errors.
    pub fn check(json: &[u8]) -> Result<(), LaterVersion> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        serde_json::from_slice(json).map_or(Ok(()), |Versioned { version }| admit(version))
    }
}

fn admit(version: u32) -> Result<(), LaterVersion> {
    if version > VERSION { Err(LaterVersion(version)) } else { Ok(()) }
}

impl Serialize for FormatVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(VERSION)
    }
}

impl<'de> Deserialize<'de> for FormatVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        admit(u32::deserialize(deserializer)?).map(|()| FormatVersion).map_err(de::Error::custom)
    }
}

impl fmt::Display for LaterVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it has format version {}, and this release reads version {VERSION}; run a newer release", self.0)
    }
}

impl std::error::Error for LaterVersion {}
