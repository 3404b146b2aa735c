//! A request as the usage log keeps it: short, and with no password.

use std::borrow::Cow;
use std::ops::Range;

use tickstack_kdb::Value;
use tickstack_q::budget::size_in_bytes;
use tickstack_q::display;
use tickstack_server::Password;

const MAX_KEPT_BYTES: usize = 1024;
/// A password that begins in what is kept ends within this, since a login is no longer.
const MAX_SEARCHED_BYTES: usize = MAX_KEPT_BYTES + tickstack_server::limits::MAX_LOGIN_BYTES;
const MAX_ITEMS: usize = 9;
/// A shorter password may turn up in our own wording by chance.
const MIN_DISTINCTIVE_BYTES: usize = 8;
const HIDDEN: &[u8] = b"***";

/// Where the caller's own password stands in some text.
pub type Places<'a> = &'a dyn Fn(&[u8]) -> Vec<Range<usize>>;

pub fn request(request: &Value, own: Places) -> Vec<u8> {
    text(&as_text(request), own)
}

/// Text as it came, and anything else as q would show it. Nothing is hidden yet.
pub fn as_text(request: &Value) -> Cow<'_, [u8]> {
    let item = |item: Value| match size_in_bytes(&item) {
        ..=MAX_SEARCHED_BYTES => display::line(&item),
        _ => format!("<{} items of type {}h>", item.count(), item.type_code()),
    };
    match request {
        _ if let Some(sent) = request.as_text() => Cow::Borrowed(sent),
        Value::List(_) => Cow::Owned(
            format!("({})", Vec::from_iter(request.items().take(MAX_ITEMS).map(item)).join(";")).into_bytes(),
        ),
        _ => Cow::Owned(item(request.clone()).into_bytes()),
    }
}

/// An error mixes our wording with the user's text, and to hide part of the first would show what the password is.
/// So one that could be part of our wording is hidden only in a word that comes from `asked`.
pub fn error(message: &[u8], asked: &[u8], own: Places) -> Vec<u8> {
    let in_users_text = |message: &[u8]| {
        let is_users = |place: &Range<usize>| {
            is_distinctive(&message[place.clone()]) || has_word(asked, &message[word_round(message, place.clone())])
        };
        Vec::from_iter(own(message).into_iter().filter(is_users))
    };
    text(message, &in_users_text)
}

fn is_distinctive(password: &[u8]) -> bool {
    password.len() >= MIN_DISTINCTIVE_BYTES && !password.iter().all(u8::is_ascii_lowercase)
}

/// With the letters and digits on either side.
fn word_round(text: &[u8], place: Range<usize>) -> Range<usize> {
    let before = text[..place.start].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let after = text[place.end..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    place.start - before..place.end + after
}

fn has_word(text: &[u8], word: &[u8]) -> bool {
    let text = &text[..text.len().min(MAX_SEARCHED_BYTES)];
    let is_edge = |at: Option<usize>| !at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_alphanumeric);
    memchr::memmem::find_iter(text, word).any(|at| is_edge(at.checked_sub(1)) && is_edge(Some(at + word.len())))
}

fn text(text: &[u8], own: Places) -> Vec<u8> {
    let text = &text[..text.len().min(MAX_SEARCHED_BYTES)];
    let mut hidden = [own(text), in_addresses(text)].concat();
    hidden.sort_by_key(|place| place.start);
    let (mut kept, mut from, end) = (Vec::new(), 0, text.len().min(MAX_KEPT_BYTES));
    for place in hidden.into_iter().filter(|place| place.start < end) {
        if place.start >= from {
            kept.extend([&text[from..place.start], HIDDEN].concat());
        }
        from = from.max(place.end);
    }
    kept.extend(&text[from.min(end)..end]);
    kept
}

/// For a list of other users' requests, where only the passwords in addresses are known to be such.
pub fn listed(asked: &Value) -> Value {
    Value::string(request(asked, &|_| Vec::new()))
}

/// An [`error`] for the log, which must not have the caller's password or any in an address.
pub fn without_passwords(message: &str, asked: &[u8], own: &Password) -> String {
    String::from_utf8_lossy(&error(message.as_bytes(), asked, &|text| own.places(text))).into_owned()
}

/// What follows the user in `host:port:user:password`, or in `unix://port:user:password`.
fn in_addresses(text: &[u8]) -> Vec<Range<usize>> {
    let password_after = |at: usize| {
        let digits = text[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let user = at + digits + 2;
        let is_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.@".contains(byte);
        let start = user + text.get(user..)?.iter().take_while(is_name).count() + 1;
        // A time of day has colons too, but no letter between them.
        let is_login = digits > 0 && text[user - 1] == b':' && text.get(start - 1) == Some(&b':');
        let is_login = is_login && text[user..start].iter().any(u8::is_ascii_alphabetic);
        let in_string = text[..at].iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        let ends = |byte: &&u8| if in_string { **byte == b'"' } else { b" ;)]}`\n".contains(byte) };
        is_login.then(|| start..start + text[start..].iter().take_while(|byte| !ends(byte)).count())
    };
    memchr::memchr2_iter(b':', b'/', text).filter_map(password_after).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(sent: &str) -> String {
        let own = |text: &[u8]| memchr::memmem::find_iter(text, "hush").map(|at| at..at + 4).collect();
        String::from_utf8(text(sent.as_bytes(), &own)).unwrap()
    }

    #[test]
    fn passwords_go_and_all_else_stays() {
        assert_eq!(kept("h:hopen`:tp:5010:feed:s3:cret;h 1"), "h:hopen`:tp:5010:feed:***;h 1");
        assert_eq!(kept(r#"hopen`$":unix://5010:a.b:x y;z""#), r#"hopen`$":unix://5010:a.b:***""#);
        assert_eq!(kept("f[`hush;`::1:u:ahushb]"), "f[`***;`::1:u:***]");
        for plain in ["select from t where time>09:30:00.5", "a:1;b:c:2", "`:tp:5010:feed", "x:1:", "1/", ""] {
            assert_eq!(kept(plain), plain);
        }
    }

    #[test]
    fn an_error_keeps_our_own_wording_whatever_the_password() {
        let refusal = "type: table trade, column price";
        for (password, message, asked, expected) in [
            ("p", refusal, "", refusal),
            ("trade", refusal, "", refusal),
            ("distinct", "more than 5 distinct symbols", "", "more than 5 distinct symbols"),
            ("p", "type", "p+`types", "type"),
            ("p", "p", "p+1", "***"),
            ("hush", "ahushb", "'`ahushb", "a***b"),
            ("s3cret-word", "s3cret-word: no such table", "", "***: no such table"),
            ("p", "cannot open :tp:1:u:pw", "", "cannot open :tp:1:u:***"),
        ] {
            let own = |text: &[u8]| -> Vec<Range<usize>> {
                memchr::memmem::find_iter(text, password).map(|at| at..at + password.len()).collect()
            };
            assert_eq!(String::from_utf8(error(message.as_bytes(), asked.as_bytes(), &own)).unwrap(), expected);
        }
    }

    #[test]
    fn a_password_that_the_limit_would_cut_goes_too() {
        let lead = "x".repeat(MAX_KEPT_BYTES - 2);
        assert_eq!(kept(&format!("{lead}hush and more")), format!("{lead}***"));
        assert_eq!(kept(&"y".repeat(1 << 20)).len(), MAX_KEPT_BYTES);
    }
}
