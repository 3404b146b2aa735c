//! Decides what one pass should change.

use std::{collections::BTreeSet, net::Ipv4Addr};

use serde_json::Value;
use tickstack_crds::TickStack;
use tickstack_spec::{
    Credentials, MAX_SHARDS, Permission, Problems, SecretKeyRef, Site, Spec, StackConfig, Step, User, next_step,
    processes, secrets,
};

use crate::{
    names::{self, Names},
    objects::Objects,
    observe::Observed,
};

/// Why the spec is not being carried out. Whatever runs keeps running.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// As a condition gives it.
    pub reason: &'static str,
    pub message: String,
}

impl Fault {
    pub fn listing(reason: &'static str, items: &[impl ToString]) -> Self {
        Self { reason, message: crate::status::summarise(items) }
    }

    fn of(reason: &'static str) -> impl Fn(Problems) -> Self {
        move |problems| Self::listing(reason, &problems.0)
    }
}

pub struct Plan {
    /// Applied first and in order, because the workloads rest on them.
    pub files: Vec<Value>,
    pub workloads: Vec<Value>,
    pub config: StackConfig,
    pub secrets_revision: u64,
}

/// Reads the spec, and gives a stack without credentials its one user.
pub fn read_spec(stack: &TickStack) -> Result<Spec, Fault> {
    let mut spec = stack.spec.read().map_err(Fault::of("InvalidSpec"))?;
    spec.credentials.get_or_insert_with(|| {
        let password_secret_ref = SecretKeyRef { name: Names::of(stack).admin_secret(), key: names::ADMIN_KEY.into() };
        let permissions = vec![Permission::Admin];
        Credentials {
            users: vec![User { name: names::ADMIN_USER.into(), password_secret_ref, permissions, tables: None }],
        }
    });
    Ok(spec)
}

pub fn password_secrets(spec: &Spec) -> Vec<String> {
    let users = spec.credentials.iter().flat_map(|credentials| &credentials.users);
    users.map(|user| user.password_secret_ref.name.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn plan(
    stack: &TickStack,
    spec: &Spec,
    observed: &Observed,
    default_image: &str,
    new_password: impl Fn() -> String,
) -> Result<Plan, Fault> {
    let names = Names::of(stack);
    let objects = Objects::new(stack, spec, &observed.claims);
    let mut files = Vec::new();

    // Written once only, so that its owner can change the password, or make the Secret beforehand.
    let mut passwords = observed.passwords.clone();
    if stack.spec.json["credentials"].is_null() && !passwords.contains_key(&names.admin_secret()) {
        let password = new_password();
        files.push(objects.admin_secret(&password));
        passwords.insert(names.admin_secret(), [(names::ADMIN_KEY.into(), password.into_bytes())].into());
    }
    let previous_secrets = observed.secrets();
    let mut secrets =
        secrets(spec, &passwords, previous_secrets.as_ref(), new_password).map_err(Fault::of("PasswordMissing"))?;
    if previous_secrets.is_none() {
        // The Secret may have been deleted under running pods, whose old revision must not pass for this one.
        secrets.revision += observed.reports.iter().map(|report| report.secrets_revision).max().unwrap_or(0);
    }

    let previous = observed.config().transpose().map_err(|error| Fault {
        reason: "ConfigUnreadable",
        message: format!("ConfigMap {} is damaged ({error}); delete it to have it made again", names.config_map()),
    })?;
    // With the configuration gone, only the claims say which shards may hold rows.
    let unread = |shard| names.claims(shard).into_iter().find(|claim| observed.claims.contains_key(claim));
    if let Some(claim) = (spec.shards..MAX_SHARDS).find_map(unread).filter(|_| previous.is_none()) {
        let message =
            format!("spec.shards: claim {claim} would be left unread; raise spec.shards, or delete the claim");
        return Err(Fault { reason: "ChangeRefused", message });
    }
    let site = Site {
        stack: names.stack.clone(),
        listen: Ipv4Addr::UNSPECIFIED.into(),
        clock_offset_nanos: 0,
        processes: processes(spec, |slot| names.address(slot)),
    };
    let config = match (next_step(spec, site, previous.as_ref(), secrets.revision, &observed.reports), previous) {
        (Step::Refuse(problems), _) => return Err(Fault::of("ChangeRefused")(problems)),
        (Step::Publish(mut first), None) => {
            // Likewise the ConfigMap. The epoch never rises faster than the revision, so this is above any used.
            first.revision += observed.reports.iter().map(|report| report.config_revision).max().unwrap_or(0);
            first.shard_map.epoch = first.revision;
            *first
        }
        (Step::Publish(next), Some(_)) => *next,
        (Step::Wait(_) | Step::Settled, previous) => previous.expect("with nothing published, the step is to publish"),
    };
    files.extend(objects.files(&config, &secrets));
    Ok(Plan { files, workloads: objects.workloads(default_image), config, secrets_revision: secrets.revision })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{claim, pass, running, stack};

    fn file_names(plan: &Plan) -> Vec<&str> {
        plan.files.iter().map(|file| file["metadata"]["name"].as_str().unwrap()).collect()
    }

    #[test]
    fn the_admin_secret_is_made_once() {
        let stack = stack(json!({}));
        let first = pass(&stack, &Observed::default()).unwrap();
        assert_eq!(file_names(&first), ["s-admin", "s-tickstack-logins", "s-tickstack-config"]);
        let later = pass(&stack, &running(&stack)).unwrap();
        assert_eq!((&file_names(&later)[..], &later.files[0]), (&file_names(&first)[1..], &first.files[1]));
    }

    #[test]
    fn a_missing_secret_is_named() {
        let user = json!({"name": "u", "passwordSecretRef": {"name": "gone", "key": "k"}, "permissions": ["query"]});
        let fault = pass(&stack(json!({"credentials": {"users": [user]}})), &Observed::default()).err().unwrap();
        assert_eq!(fault.reason, "PasswordMissing");
        assert_eq!(fault.message, r#"spec.credentials.users[0].passwordSecretRef: Secret "gone" was not found"#);
    }

    #[test]
    fn fewer_shards_are_refused() {
        let fault = pass(&stack(json!({"shards": 1})), &running(&stack(json!({"shards": 2})))).err().unwrap();
        assert_eq!(fault.reason, "ChangeRefused");
    }

    #[test]
    fn fewer_shards_are_refused_without_the_configuration_too() {
        for name in ["s-log-1", "s-data-1"] {
            let observed = Observed { claims: claim(name, "any"), ..Observed::default() };
            assert!(pass(&stack(json!({"shards": 1})), &observed).err().unwrap().message.contains(name));
        }
    }

    #[test]
    fn the_configuration_lasts_as_long_as_any_volume() {
        let observed = Observed { claims: claim("s-log-0", "any"), ..Observed::default() };
        let plan = pass(&stack(json!({})), &observed).unwrap();
        let owners = plan.files.last().unwrap()["metadata"]["ownerReferences"].as_array().unwrap();
        assert_eq!(
            owners.iter().map(|owner| &owner["kind"]).collect::<Vec<_>>(),
            ["TickStack", "PersistentVolumeClaim"]
        );
    }

    #[test]
    fn files_deleted_under_running_pods_come_back_with_higher_revisions() {
        let stack = stack(json!({}));
        let plan = pass(&stack, &Observed { config_map: None, secret: None, ..running(&stack) }).unwrap();
        assert_eq!((plan.config.revision, plan.config.shard_map.epoch, plan.secrets_revision), (2, 2, 2));
    }

    #[test]
    fn a_damaged_configuration_is_not_overwritten() {
        let stack = stack(json!({}));
        let mut observed = running(&stack);
        observed.config_map.as_mut().unwrap().data = Some([(names::CONFIG_KEY.into(), "{".into())].into());
        assert_eq!(pass(&stack, &observed).err().unwrap().reason, "ConfigUnreadable");
    }
}
