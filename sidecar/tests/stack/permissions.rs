use tickstack_kdb::ipc::ClientError;

use crate::harness::*;

fn manifest(feed_password: &str) -> String {
    let user =
        |name, rest| format!("      - {{name: {name}, passwordSecretRef: {{name: passwords, key: {name}}}, {rest}}}\n");
    [
        MANIFEST,
        "  credentials:\n    users:\n",
        &user("feed", "permissions: [publish]"),
        &user("reader", "permissions: [query, subscribe]"),
        &user("desk", "permissions: [publish, query, subscribe], tables: [news]"),
        &user("root", "permissions: [admin]"),
        "---\napiVersion: v1\nkind: Secret\nmetadata: {name: passwords}\n",
        &format!("stringData: {{feed: {feed_password}, reader: reader-pw, desk: desk-pw, root: root-pw}}\n"),
    ]
    .concat()
}

#[test]
fn each_user_can_do_only_what_the_manifest_allows() {
    let stack = Stack::start(&manifest("feed-pw"));
    let cases = [
        ("router-0", "(`.u.upd;`trade;(`A;1f;1))", "feed root"),
        ("router-0", "(`.ts.upd;`p;1;`trade;(`A;1f;1))", "feed root"),
        ("router-0", "\".u.upd[`trade;(`A;1f;1)]\"", "feed root"),
        ("router-0", "(`.u.upd;`news;(`A;\"text\"))", "feed desk root"),
        ("router-0", "`.u.sub`trade`", "reader root"),
        ("router-0", "`.u.sub`news`", "reader desk root"),
        ("tickerplant-0", "`.u.sub`trade`", "reader root"),
        ("tickerplant-0", "(`.u.upd;`trade;(`A;1f;1))", ""),
        ("gateway-0", "\"select from trade\"", "reader root"),
        ("gateway-0", "({count value x};`trade)", "reader root"),
        ("gateway-0", "\"meta trade\"", "reader root"),
        ("gateway-0", "\"select from news\"", "reader desk root"),
        ("rdb-0-0", "\"select from trade\"", "reader root"),
    ];
    for (process, request, allowed) in cases {
        for user in ["feed", "reader", "desk", "root"] {
            let reply = stack.log_in(process, user, &format!("{user}-pw")).unwrap().call(&q(request));
            if allowed.contains(user) {
                reply.unwrap_or_else(|error| panic!("{user}: {request}: {error}"));
            } else {
                assert!(signal(reply).starts_with("access: "), "{user}: {request}");
            }
        }
    }
    let mut desk = stack.log_in("router-0", "desk", "desk-pw").unwrap();
    assert_eq!(desk.query("first each .u.sub[`;`]").unwrap(), q("enlist`news"));
}

#[test]
fn a_wrong_login_is_refused_on_every_port_and_not_logged() {
    let stack = Stack::start(&manifest("feed-pw"));
    for process in ["router-0", "tickerplant-0", "rdb-0-0", "gateway-0"] {
        for (user, password) in
            [("", ""), ("feed", "feed-p"), ("feed", "root-pw"), ("root-pw", ""), ("tickstack-internal", "")]
        {
            assert!(matches!(stack.log_in(process, user, password), Err(ClientError::Refused)), "{process} {user}");
        }
    }
    assert!(stack.log().contains("wrong password") && !stack.log().contains("-pw"));
}

#[test]
fn a_changed_password_closes_only_that_users_connections() {
    let stack = Stack::start(&manifest("feed-pw"));
    let [mut feed, mut root] =
        ["feed", "root"].map(|user| stack.log_in("router-0", user, &format!("{user}-pw")).unwrap());
    stack.edit(&manifest("other"));
    eventually(|| stack.log_in("router-0", "feed", "other").ok());
    assert!(feed.query("").is_err());
    publish(&mut root, "trade", "(`A;1f;1)");
}
