//! TLS for clients, and between the roles.

use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use serde_json::json;
use tickstack_kdb::ipc::{Client, ClientError};
use tickstack_spec::Certificate;

use crate::harness::*;
use crate::shard_folder::pids;
use crate::traffic::{self, Feed, Traffic};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// The rest of a manifest: `spec.tls` with these fields, and a Secret with a new certificate for `localhost`.
    fn tls(&self, fields: &str, uses: &[ExtendedKeyUsagePurpose]) -> String {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new(["localhost".into()]).unwrap());
        params.extended_key_usages = uses.to_vec();
        let own = params.signed_by(&key, &self.0).unwrap();
        let data = json!({"tls.crt": own.pem(), "tls.key": key.serialize_pem(), "ca.crt": self.0.pem()});
        format!(
            "  tls: {{secretName: own, {fields}}}\n---\nkind: Secret\nmetadata: {{name: own}}\nstringData: {data}\n"
        )
    }

    fn connect(&self, stack: &Stack, name: &str) -> Result<Client, ClientError> {
        let roots = tickstack_tls::roots(self.0.pem().as_bytes()).unwrap();
        let config = tickstack_tls::client().with_root_certificates(roots).with_no_client_auth();
        let session = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let address = ("127.0.0.1", stack.field(name, "port") as u16);
        Client::connect_through(address, "", "", |socket| Ok(Box::new(rustls::StreamOwned::new(session, socket))))
    }

    /// Whether the command succeeded, and all that it printed.
    fn run(&self, stack: &Stack, command: &str, to: &str, rest: &[&str]) -> (bool, String) {
        std::fs::write(stack.path("ca.crt"), self.0.pem()).unwrap();
        let mut program = Command::new(env!("CARGO_BIN_EXE_tickstack"));
        let output = program
            .args([command, "--to", to])
            .args(rest)
            .env("TICKSTACK_CA_FILE", stack.path("ca.crt"))
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}

#[test]
fn clients_need_tls_and_a_renewal_closes_no_connection() {
    let (first, second) = (Authority::new("first"), Authority::new("second"));
    let stack = Stack::start(&format!("{MANIFEST}{}", first.tls("", &[])));
    for name in ["router-0", "gateway-0", "tickerplant-0", "rdb-0-0", "idb-0-0", "hdb-0-0"] {
        assert!(matches!(stack.log_in(name, "", ""), Err(ClientError::Refused)), "{name}");
        assert_eq!(first.connect(&stack, name).unwrap().query("count trade").unwrap(), q("0"));
    }
    let (mut feed, mut subscriber) =
        (first.connect(&stack, "router-0").unwrap(), first.connect(&stack, "router-0").unwrap());
    subscriber.query(".u.sub[`trade;`]").unwrap();

    stack.apply(&format!("{MANIFEST}{}", second.tls("", &[])));
    assert!(first.connect(&stack, "gateway-0").is_err());
    // Larger than the buffers of TLS and the socket together.
    publish(&mut feed, "trade", "(300000#`A`Z;300000#1f;300000#1)");
    assert_eq!(receive_sizes(&mut subscriber, 300_000).len(), 300_000);

    let [router, gateway] =
        ["router-0", "gateway-0"].map(|name| format!("tcps://localhost:{}", stack.field(name, "port")));
    assert!(second.run(&stack, "feed", &router, &["--simulate", "--table", "trade", "--rows", "50000"]).0);
    assert_eq!(second.run(&stack, "query", &gateway, &["count select from trade"]), (true, "350000\n".into()));
    let inside = second.run(&stack, "query", &gateway, &["--process", "rdb-1-0", ".proc.procname"]);
    assert_eq!(inside, (true, "`rdb-1-0\n".into()));
    let failure = |authority: &Authority, to: &str| authority.run(&stack, "query", to, &["1"]).1;
    assert!(failure(&first, &gateway).contains("UnknownIssuer"));
    assert!(failure(&second, &gateway.replace("localhost", "127.0.0.1")).contains("TICKSTACK_TLS_NAME"));
    assert!(failure(&second, &gateway.replace("tcps://", "")).contains("start --to with tcps://"));
    assert!(!stack.log().contains("PRIVATE KEY"));
}

#[test]
fn tls_between_roles_is_turned_on_renewed_and_turned_off_under_traffic() {
    let (stack, authority) = (Stack::start(traffic::MANIFEST), Authority::new("ours"));
    let before = pids(&stack);
    let internal = |uses| format!("{}{}", traffic::MANIFEST, authority.tls("internal: true, allowPlain: true", uses));
    stack.edit(&internal(&[ExtendedKeyUsagePurpose::ServerAuth]));
    eventually(|| stack.log().contains("good for both server auth and client auth").then_some(()));

    Traffic::during(&stack, &[Feed::Live("router-0")], |traffic| {
        stack.apply(&internal(&[]));
        assert!(stack.log().contains("TLS between roles is now required"));
        eventually(|| (stack.query("all `ready=.ts.processes`health") == q("1b")).then_some(()));
        assert_eq!(stack.query("distinct .ts.logLevels`level"), q("enlist`info"));
        assert!(matches!(
            stack.log_in("tickerplant-0", "tickstack-internal", &"0".repeat(32)),
            Err(ClientError::Refused)
        ));
        stack.apply(&internal(&[]));
        traffic.wait_for_answers(3);
        stack.apply(traffic::MANIFEST);
    });
    assert!(authority.connect(&stack, "gateway-0").is_err());
    assert_eq!(pids(&stack), before);
}

#[test]
fn a_certificate_that_cannot_serve_is_refused_in_plain_words() {
    let refusal = |change: fn(&mut CertificateParams), is_own_key: bool, is_internal: bool| {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new(["localhost".into()]).unwrap());
        change(&mut params);
        let chain = params.self_signed(&key).unwrap().pem();
        let key = if is_own_key { key } else { KeyPair::generate().unwrap() }.serialize_pem();
        tickstack_tls::check(&Certificate { authorities: is_internal.then(|| chain.clone()), chain, key })
            .err()
            .unwrap_or_default()
    };
    assert_eq!(refusal(|_| (), true, true), "");
    assert_eq!(refusal(|it| it.not_after = rcgen::date_time_ymd(2001, 1, 1), true, false), "tls.crt has expired");
    assert_eq!(refusal(|it| it.not_before = rcgen::date_time_ymd(2999, 1, 1), true, false), "tls.crt is not valid yet");
    assert!(refusal(|_| (), false, false).contains("the key is not that of the first certificate"));
    assert!(refusal(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained), true, true).contains("CA:FALSE"));
}
