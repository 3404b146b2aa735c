//! `roles.rdb.memoryCap`.

use crate::{Problems, Quantity, Role, RoleSpec, Roles};

const LEAST_BYTES: f64 = 1024.0;
/// An index may copy every row, and the last third is for queries and for columns that move as they grow.
const SHARE_OF_LIMIT: f64 = 1.0 / 3.0;

impl RoleSpec {
    fn memory_limit(&self) -> Option<f64> {
        // Kubernetes takes a limit of zero for none.
        self.resources.as_ref()?.limits.get("memory")?.value().filter(|&bytes| bytes > 0.0)
    }
}

impl Roles {
    /// In bytes.
    pub(crate) fn rdb_memory_cap(&self) -> Option<usize> {
        let given = self.rdb.memory_cap.as_ref().and_then(Quantity::value);
        given.or(self.rdb.memory_limit().map(|limit| (limit * SHARE_OF_LIMIT).max(LEAST_BYTES))).map(|it| it as usize)
    }
}

pub(crate) fn check_memory_cap(role: Role, settings: &RoleSpec, problems: &mut Problems) {
    let Some(cap) = &settings.memory_cap else { return };
    let bytes = cap.value().unwrap_or_default();
    let reason = match role {
        Role::Rdb if bytes < LEAST_BYTES => format!("{:?} is not a size of at least 1Ki, such as 2Gi", cap.0),
        Role::Rdb if settings.memory_limit().is_some_and(|limit| limit <= bytes) => {
            format!("{cap} is not below resources.limits.memory, so the rdb would be killed before it got there")
        }
        Role::Rdb => return,
        Role::Wdb => "only the rdb has one; spec.writedown.maxBytes bounds the rows in a wdb".into(),
        _ => "only the rdb has one; spec.queries.memory bounds a query in any role".into(),
    };
    problems.add(format!("spec.roles.{role}.memoryCap"), reason);
}
