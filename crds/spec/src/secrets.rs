//! The second file that a role reads: logins, the stack's token, its certificate, and its keys to other systems.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    InternalTls, Login, Problems, SecretData, Spec, StackConfig, Tls,
    logins::logins,
    servers::{password_path, server_passwords},
    suggestion,
};

/// Where problems with the certificate are reported.
pub const TLS_PATH: &str = "spec.tls.secretName";
const BACKUP_PATH: &str = "spec.backup.secretName";

/// As JSON. Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Secrets {
    #[serde(default)]
    pub version: crate::FormatVersion,
    /// Rises whenever anything else here changes.
    pub revision: u64,
    /// What the roles prove to each other that they know. It is never sent.
    pub internal_token: String,
    /// `None` accepts anyone as an admin.
    pub users: Option<Vec<Login>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Certificate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupKeys>,
    /// By the name of one of `spec.servers`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub server_passwords: BTreeMap<String, String>,
}

/// For S3.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
    /// PEM: authorities to trust besides the public ones.
    pub authorities: Option<String>,
}

/// Each field is PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub chain: String,
    pub key: String,
    /// Only for TLS between roles: the authorities that they trust.
    pub authorities: Option<String>,
}

/// What [`secrets`] is made from, besides the spec.
pub struct Sources<'a> {
    /// Secrets by name.
    pub available: &'a BTreeMap<String, SecretData>,
    /// The two files as they were last published.
    pub previous: Option<&'a Secrets>,
    pub config: Option<&'a StackConfig>,
    /// Called only when there is no `previous`.
    pub new_token: &'a dyn Fn() -> String,
    pub check_certificate: &'a dyn Fn(&Certificate) -> Result<(), String>,
}

impl Spec {
    /// Each field that names a Secret, and that name.
    pub fn secret_references(&self) -> impl Iterator<Item = (String, &str)> {
        let users = self.credentials.iter().flat_map(|credentials| credentials.users.iter().enumerate());
        let lists = self.credentials.iter().flat_map(|credentials| credentials.access_lists.iter().enumerate());
        let servers = self.servers.iter().enumerate();
        users
            .map(|(at, user)| (format!("spec.credentials.users[{at}].passwordSecretRef"), &user.password_secret_ref))
            .chain(lists.map(|(at, list)| (format!("spec.credentials.accessLists[{at}].secretRef"), &list.secret_ref)))
            .chain(servers.filter_map(|(at, server)| Some((password_path(at), server.password_secret_ref.as_ref()?))))
            .map(|(path, reference)| (path, &*reference.name))
            .chain(self.tls.iter().map(|tls| (TLS_PATH.into(), &*tls.secret_name)))
            .chain(self.backup.iter().filter_map(|backup| Some((BACKUP_PATH.into(), backup.secret_name.as_deref()?))))
    }
}

/// The file that `spec` asks for, and what is wrong with its Secrets. Whatever cannot be read stays as it was.
pub fn secrets(spec: &Spec, sources: &Sources) -> (Secrets, Problems) {
    let Sources { available, previous, config, new_token, .. } = *sources;
    let (users, mut problems) = logins(spec, available, previous.and_then(|it| it.users.as_deref()).unwrap_or(&[]));
    let kept = || previous.and_then(|previous| previous.certificate.clone());
    let is_used_inside = config.is_some_and(|config| config.internal_tls != InternalTls::Off);
    let certificate = match &spec.tls {
        // Roles need it until the last of them has stopped dialling with it.
        tls if is_used_inside && !tls.as_ref().is_some_and(|tls| tls.internal) && kept().is_some() => kept(),
        Some(tls) => certificate(tls, sources).map_err(|reason| problems.add(TLS_PATH, reason)).ok().or_else(kept),
        None => None,
    };
    let backup = spec.backup.as_ref().and_then(|backup| backup.secret_name.as_ref()).and_then(|name| {
        let read = backup_keys(name, available).map_err(|reason| problems.add(BACKUP_PATH, reason));
        read.ok().or_else(|| previous?.backup.clone())
    });
    let server_passwords = server_passwords(spec, available, previous.map(|it| &it.server_passwords), &mut problems);
    let (revision, internal_token) = match previous {
        Some(old) => {
            let has_changed = (&old.users, &old.certificate, &old.backup, &old.server_passwords)
                != (&users, &certificate, &backup, &server_passwords);
            (old.revision + u64::from(has_changed), old.internal_token.clone())
        }
        None => (1, new_token()),
    };
    (
        Secrets {
            version: crate::FormatVersion,
            revision,
            internal_token,
            users,
            certificate,
            backup,
            server_passwords,
        },
        problems,
    )
}

fn backup_keys(name: &str, available: &BTreeMap<String, SecretData>) -> Result<BackupKeys, String> {
    // A key that was saved to a file usually ends in a newline.
    let text = |key| find(available, name, key).map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    Ok(BackupKeys {
        access_key_id: text("AWS_ACCESS_KEY_ID")?,
        secret_access_key: text("AWS_SECRET_ACCESS_KEY")?,
        session_token: text("AWS_SESSION_TOKEN").ok(),
        authorities: text("ca.crt").ok(),
    })
}

fn certificate(Tls { secret_name, internal, .. }: &Tls, sources: &Sources) -> Result<Certificate, String> {
    let text = |key| find(sources.available, secret_name, key).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let (chain, key) = (text("tls.crt")?, text("tls.key")?);
    let no_authority = |_| format!("Secret {secret_name:?} has no key \"ca.crt\", which `internal` needs");
    let certificate =
        Certificate { chain, key, authorities: internal.then(|| text("ca.crt")).transpose().map_err(no_authority)? };
    (sources.check_certificate)(&certificate).map_err(|reason| format!("Secret {secret_name:?}: {reason}"))?;
    Ok(certificate)
}

pub(crate) fn find<'a>(available: &'a BTreeMap<String, SecretData>, name: &str, key: &str) -> Result<&'a [u8], String> {
    let secret = available.get(name).ok_or_else(|| format!("Secret {name:?} was not found"))?;
    let missing =
        || format!("Secret {name:?} has no key {key:?}{}", suggestion(key, secret.keys().map(String::as_str)));
    secret.get(key).map(Vec::as_slice).ok_or_else(missing)
}
