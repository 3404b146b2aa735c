//! Who a client is, and what it may do.

use subtle::ConstantTimeEq;
use tickstack_kdb::Symbol;
use tickstack_spec::{INTERNAL_USER, Permission, Secrets};

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: Symbol,
    /// Another role of this stack.
    pub internal: bool,
    permissions: Vec<Permission>,
    tables: Option<Vec<String>>,
}

impl User {
    pub(crate) fn log_in(secrets: &Secrets, name: &[u8], password: &[u8]) -> Option<User> {
        let admin =
            |internal| User { name: Symbol::new(name), internal, permissions: vec![Permission::Admin], tables: None };
        if name == INTERNAL_USER.as_bytes() {
            return is_internal_token(secrets, password).then(|| admin(true));
        }
        let Some(logins) = &secrets.users else { return Some(admin(false)) };
        let login = logins.iter().find(|login| login.name.as_bytes() == name)?;
        let user = User { permissions: login.permissions.clone(), tables: login.tables.clone(), ..admin(false) };
        bool::from(login.password.as_bytes().ct_eq(password)).then_some(user)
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

pub fn is_internal_token(secrets: &Secrets, token: &[u8]) -> bool {
    secrets.internal_token.as_bytes().ct_eq(token).into()
}
