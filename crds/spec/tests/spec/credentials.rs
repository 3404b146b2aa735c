use std::collections::BTreeMap;

use tickstack_spec::{Hash, Manifest, SecretData, Secrets, Sources, Spec, secrets};

use crate::plan::publish;
use crate::{EQUITIES, spec};

const LISTED: &str = "credentials: {accessLists: [{secretRef: {name: s, key: k}, permissions: [query]}]}";
const MD5: &str = "5f4dcc3b5aa765d61d8327deb882cf99";
const SHA1: &str = "5baa61e4c9b93f3f0682250b6cf8331b7ee68fd8";

fn sources<'a>(available: &'a BTreeMap<String, SecretData>, previous: Option<&'a Secrets>) -> Sources<'a> {
    let check_certificate =
        &|it: &tickstack_spec::Certificate| if it.key == "bad" { Err("no good".into()) } else { Ok(()) };
    Sources { available, previous, config: None, new_token: &|| "token".into(), check_certificate }
}

fn make(spec: &Spec, keys: &[(&str, &[u8])], previous: Option<&Secrets>) -> (Secrets, String) {
    let available = [("s".into(), keys.iter().map(|&(key, value)| (key.into(), value.into())).collect())].into();
    let (made, problems) = secrets(spec, &sources(&available, previous));
    (made, problems.to_string())
}

fn logins(secrets: &Secrets) -> Vec<(&str, &str, Option<Hash>)> {
    secrets.users.iter().flatten().map(|login| (&*login.name, &*login.password, login.hash)).collect()
}

#[test]
fn a_new_password_raises_the_revision_and_keeps_the_token() {
    let Manifest { spec, secrets: mut available, .. } = Manifest::read(EQUITIES).unwrap();
    let first = secrets(&spec, &sources(&available, None)).0;
    let mut with_password = |password: &str| {
        available.get_mut("equities-passwords").unwrap().insert("feed".into(), password.into());
        secrets(&spec, &Sources { new_token: &|| unreachable!(), ..sources(&available, Some(&first)) })
    };
    assert!(with_password("change-me-feed\r\n").0 == first);

    let second = with_password("with: colon").0;
    assert_eq!((second.revision, &*second.internal_token, logins(&second)[0].1), (2, "token", "with: colon"));
    let (kept, problems) = with_password("\n");
    assert!(kept == first && problems.to_string().ends_with("is empty"));
}

#[test]
fn without_credentials_there_are_no_users() {
    assert!(make(&spec(""), &[], None).0.users.is_none());
}

#[test]
fn an_access_list_reads_the_same_however_it_was_saved() {
    let clean = format!("ann:a:b\nbob:{MD5}\ncy:{SHA1}\n");
    let expected = [("ann", "a:b", None), ("bob", MD5, Some(Hash::Md5)), ("cy", SHA1, Some(Hash::Sha1))];
    let utf16 = [0xff, 0xfe].into_iter().chain(clean.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    let texts = [
        clean.clone(),
        clean.trim_end().into(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n\n"),
        clean.replace("bob:", "bob : 0x").replace(SHA1, &SHA1.to_uppercase()),
        format!("/ users: all\n# old:gone\n{clean}"),
    ];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let (made, problems) = make(&spec(LISTED), &[("k", &file)], None);
        assert_eq!((&logins(&made)[..], &*problems), (&expected[..], ""), "{file:?}");
    }
}

#[test]
fn a_bad_line_is_named_but_not_quoted_and_a_lost_list_keeps_its_users() {
    let (first, problems) = make(&spec(LISTED), &[("k", b"ann:a\r\nhunter2\r\nbob:\r\n")], None);
    assert_eq!(logins(&first), [("ann", "a", None)]);
    assert!(problems.contains("line 2 of key \"k\"") && problems.contains("line 3") && !problems.contains("hunter2"));
    assert!(make(&spec(LISTED), &[("k", b"tickstack-internal:x")], None).1.contains("the roles log in as it"));

    let (second, problems) = make(&spec(LISTED), &[], Some(&first));
    assert!(second == first && problems.contains("has no key"));
}

#[test]
fn a_user_of_the_manifest_is_not_looked_for_in_a_list() {
    let own = "{users: [{name: ann, passwordSecretRef: {name: s, key: own}, permissions: [admin]}], access";
    let (made, _) = make(&spec(&LISTED.replace("{access", own)), &[("k", b"ann:old"), ("own", b"new")], None);
    assert_eq!(logins(&made), [("ann", "new", None)]);
}

#[test]
fn a_certificate_stays_through_a_bad_renewal_and_while_roles_still_dial_with_it() {
    let lines = "tls: {secretName: s, internal: true}";
    let with_key =
        |key: &[u8], previous| make(&spec(lines), &[("tls.crt", b""), ("tls.key", key), ("ca.crt", b"")], previous);
    let first = with_key(b"first", None).0;
    assert_eq!(with_key(b"second", Some(&first)).0.revision, 2);
    let (kept, problems) = with_key(b"bad", Some(&first));
    assert!(kept == first && problems == "spec.tls.secretName: Secret \"s\": no good");

    let has_one = |config| {
        let (none, config) = (BTreeMap::new(), publish(config, None));
        secrets(&spec(""), &Sources { config: Some(&config), ..sources(&none, Some(&first)) }).0.certificate.is_some()
    };
    assert_eq!([lines, ""].map(has_one), [true, false]);
}
