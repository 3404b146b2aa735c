use serde_json::{Value, json};

use super::{Cluster, NOW, tables};
use crate::{
    apply::{Applied, Change},
    events::news,
    names,
    plan::Plan,
    status::Outcome,
};

fn file_names(plan: &Plan) -> Vec<&str> {
    plan.files.iter().map(|file| file["metadata"]["name"].as_str().unwrap()).collect()
}

fn with_users(names: &[&str]) -> Value {
    let user = |name| json!({"name": name, "passwordSecretRef": {"name": name, "key": "k"}, "permissions": ["query"]});
    json!({"credentials": {"users": names.iter().map(user).collect::<Vec<_>>()}})
}

impl Cluster {
    fn set_password(&mut self, name: &str, password: &str) {
        self.observed.named_secrets.insert(name.into(), [("k".into(), password.into())].into());
    }

    fn passwords(&mut self) -> Vec<String> {
        self.settle();
        self.observed.secrets().unwrap().users.unwrap().into_iter().map(|login| login.password).collect()
    }

    /// Leaves what outlives a stack, and applies it again.
    fn delete_and_apply(&mut self, spec: Value) {
        let (claims, config_map) = (std::mem::take(&mut self.observed.claims), self.observed.config_map.take());
        *self = Cluster::empty(spec);
        (self.observed.claims, self.observed.config_map, self.stack.metadata.uid) =
            (claims, config_map, Some("new".into()));
    }
}

#[test]
fn the_admin_secret_is_made_once() {
    let first = Cluster::empty(json!({})).plan().unwrap();
    assert_eq!(file_names(&first), ["s-admin", "s-tickstack-logins", "s-tickstack-config"]);
    let later = Cluster::running(json!({})).plan().unwrap();
    assert_eq!((&file_names(&later)[..], &later.files[0]), (&file_names(&first)[1..], &first.files[1]));
}

#[test]
fn a_missing_secret_is_named_and_holds_up_no_other_user() {
    let mut cluster = Cluster::empty(with_users(&["a", "b", "c"]));
    ["a", "b"].into_iter().for_each(|name| cluster.set_password(name, name));
    assert_eq!(cluster.passwords(), ["a", "b"]);
    let fault = cluster.plan().unwrap().fault.unwrap();
    assert_eq!(fault.reason, "PasswordMissing");
    assert_eq!(fault.message, r#"spec.credentials.users[2].passwordSecretRef: Secret "c" was not found"#);

    cluster.observed.named_secrets.remove("a");
    assert_eq!(cluster.edit(with_users(&["a", "c"])).passwords(), ["a"]);
}

#[test]
fn while_an_edit_is_refused_passwords_and_repairs_go_on_by_the_one_before() {
    let retyped = tables(&[json!({"name": "late", "type": "int"})]);
    for (field, value, reason) in [
        ("tables", retyped, "ChangeRefused"),
        ("endOfDay", json!({"timezone": "Nowhere"}), "InvalidSpec"),
        ("tls", json!({"secretName": "gone"}), "CertificateInvalid"),
    ] {
        let mut cluster = Cluster::empty(with_users(&["a"]));
        cluster.set_password("a", "old");
        cluster.settle();
        let mut spec = with_users(&["a"]);
        (spec[field], spec["shards"]) = (value, json!(2));
        cluster.set_password("a", "new");
        cluster.observed.services.clear();
        assert_eq!(cluster.edit(spec).passwords(), ["new"]);
        let plan = cluster.plan().unwrap();
        assert_eq!((plan.fault.unwrap().reason, plan.config.shards, plan.config.clients_need_tls), (reason, 1, false));
        assert!(cluster.observed.services.contains_key("s-router"));
    }
}

#[test]
fn claims_are_not_adopted_by_other_tables_with_or_without_the_configuration() {
    let price = json!({"name": "price", "type": "float"});
    let note = json!({"name": "note", "type": "string", "optional": true});
    for has_config in [true, false] {
        for (columns, fits) in [(vec![], false), (vec![note.clone()], false), (vec![price.clone(), note.clone()], true)]
        {
            let mut cluster = Cluster::running(json!({"tables": tables(std::slice::from_ref(&price))}));
            cluster.delete_and_apply(json!({"tables": tables(&columns)}));
            cluster.observed.config_map.take_if(|_| !has_config);
            let refusal = cluster.plan().err();
            assert_eq!(refusal.as_ref().map(|fault| fault.reason), (!fits).then_some("ChangeRefused"));
            assert!(
                refusal.is_none_or(|fault| has_config || fault.message.contains("claim s-data-0 holds a table trade"))
            );
        }
    }
}

#[test]
fn volumes_beyond_the_spec_are_drained_when_there_is_no_configuration() {
    let mut cluster = Cluster::running(json!({"shards": 3}));
    cluster.delete_and_apply(json!({}));
    cluster.observed.config_map = None;
    cluster.claim("s-log-2").spec = None;
    cluster.claim("s-data-2").spec = None;
    assert_eq!(cluster.plan().unwrap().config.draining(), 1..2);
}

#[test]
fn the_configuration_lasts_as_long_as_any_volume() {
    let owners = Cluster::running(json!({})).observed.config_map.unwrap().metadata.owner_references.unwrap();
    let kinds: Vec<_> = owners.iter().map(|owner| &owner.kind).collect();
    assert_eq!(kinds, ["TickStack", "PersistentVolumeClaim", "PersistentVolumeClaim"]);
}

#[test]
fn files_deleted_under_running_pods_come_back_with_higher_revisions() {
    let mut cluster = Cluster::running(json!({}));
    (cluster.observed.config_map, cluster.observed.secret) = (None, None);
    let plan = cluster.plan().unwrap();
    assert_eq!((plan.config.revision, plan.config.shard_map.epoch, plan.secrets_revision), (3, 3, 2));
}

#[test]
fn a_damaged_configuration_is_not_overwritten() {
    let mut cluster = Cluster::running(json!({}));
    cluster.observed.config_map.as_mut().unwrap().data = Some([(names::CONFIG_KEY.into(), "{".into())].into());
    assert_eq!(cluster.plan().err().unwrap().reason, "ConfigUnreadable");
}

#[test]
fn events_tell_of_adoption_repairs_and_faults_once() {
    let tell = |cluster: &mut Cluster, changes: &[(Change, &str, &str)]| {
        let changes = changes.iter().map(|&(change, kind, name)| (change, (kind.into(), name.into()))).collect();
        let applied = &Applied { changes, ..Applied::default() };
        let outcome =
            Outcome { stack: &cluster.stack, observed: &cluster.observed, plan: &cluster.plan(), applied, now: NOW };
        let (status, told) = (outcome.status(), news(&outcome, &outcome.status()));
        cluster.stack.status = Some(status);
        told.into_iter().map(|news| format!("{}: {}", news.reason, news.note)).collect::<Vec<_>>()
    };
    let mut cluster = Cluster::running(json!({}));
    assert_eq!(tell(&mut cluster, &[]), ["Settled: every process serves this spec"]);
    assert_eq!(tell(&mut cluster, &[(Change::Repaired, "Service", "s-router")]), ["Repaired: Service s-router"]);
    cluster.report("hdb-0-0").trouble = Some("this".into());
    assert_eq!(tell(&mut cluster, &[]), ["ProcessDegraded: hdb-0-0: this"]);
    assert_eq!(tell(&mut cluster, &[]), [""; 0]);
    cluster.delete_and_apply(json!({}));
    let adopted = "Adopted: took up the rows in the claims s-data-0; s-log-0";
    assert_eq!(tell(&mut cluster, &[(Change::Updated, "ConfigMap", "")]), [adopted]);
}
