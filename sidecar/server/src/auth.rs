//! Who a client is, and what it may do.

use std::ops::Range;

use md5::Md5;
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tickstack_kdb::Symbol;
use tickstack_spec::{Hash, INTERNAL_USER, Login, Permission, Secrets};

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: Symbol,
    /// Another role of this stack.
    pub internal: bool,
    permissions: Vec<Permission>,
    tables: Option<Vec<String>>,
}

/// A user from outside the stack, as one role tells another of them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rights {
    name: Vec<u8>,
    permissions: Vec<Permission>,
    tables: Option<Vec<String>>,
}

impl From<Rights> for User {
    fn from(Rights { name, permissions, tables }: Rights) -> User {
        User { name: Symbol::new(name), internal: false, permissions, tables }
    }
}

/// The one that a client logged in with. It can only be used to hide itself.
#[derive(Clone)]
pub struct Password(pub(crate) Box<[u8]>);

impl Password {
    /// Where it stands in `text`.
    pub fn places(&self, text: &[u8]) -> Vec<Range<usize>> {
        let starts = memchr::memmem::find_iter(text, &self.0).take_while(|_| !self.0.is_empty());
        starts.map(|start| start..start + self.0.len()).collect()
    }
}

impl User {
    /// Another role of this stack.
    pub(crate) fn role() -> User {
        User { internal: true, ..User::admin(INTERNAL_USER.as_bytes()) }
    }

    /// A companion's program.
    pub(crate) fn neighbour(name: &[u8]) -> User {
        User { permissions: vec![Permission::Publish, Permission::Subscribe], ..User::admin(name) }
    }

    fn admin(name: &[u8]) -> User {
        User { name: Symbol::new(name), internal: false, permissions: vec![Permission::Admin], tables: None }
    }

    pub(crate) fn log_in(secrets: &Secrets, name: &[u8], password: &[u8]) -> Option<User> {
        let Some(logins) = &secrets.users else { return Some(User::admin(name)) };
        let Login { permissions, tables, .. } = find_login(logins, name, password)?;
        Some(User { permissions: permissions.clone(), tables: tables.clone(), ..User::admin(name) })
    }

    pub(crate) fn rights(&self) -> Rights {
        Rights { name: self.name.to_vec(), permissions: self.permissions.clone(), tables: self.tables.clone() }
    }

    pub fn may(&self, permission: Permission) -> bool {
        self.permissions.iter().any(|&held| held == permission || held == Permission::Admin)
    }

    /// The error starts with q's word for a refusal.
    pub fn require(&self, permission: Permission) -> Result<(), String> {
        if self.may(permission) {
            Ok(())
        } else {
            Err(format!("access: user {} lacks the {permission} permission", self.name))
        }
    }

    pub fn require_table(&self, table: &[u8]) -> Result<(), String> {
        let refusal = || format!("access: user {} may not use the table {}", self.name, Symbol::new(table));
        self.may_use(table).then_some(()).ok_or_else(refusal)
    }

    pub fn may_use(&self, table: &[u8]) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.iter().any(|allowed| allowed.as_bytes() == table))
    }
}

/// Digests are compared, so the time taken tells neither a password's length nor how much of it was right. An unknown
/// name takes the same steps.
fn find_login<'a>(logins: &'a [Login], name: &[u8], password: &[u8]) -> Option<&'a Login> {
    let plain = Sha256::digest(password);
    let md5 = Sha256::digest(hex::encode(Md5::digest(password)));
    let sha1 = Sha256::digest(hex::encode(Sha1::digest(password)));
    let matches = |stored: &str, hash| {
        let given = match hash {
            None => &plain,
            Some(Hash::Md5) => &md5,
            Some(Hash::Sha1) => &sha1,
        };
        bool::from(Sha256::digest(stored).ct_eq(given))
    };
    let named: Vec<&Login> = logins.iter().filter(|login| login.name.as_bytes().ct_eq(name).into()).collect();
    if named.is_empty() {
        std::hint::black_box(matches("", None));
    }
    named.into_iter().find(|login| matches(&login.password, login.hash))
}
