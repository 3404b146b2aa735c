//! What lives in `.z`, `.Q` and `.j`, and the internal functions such as `-8!`.

use tickstack_kdb::{Atom, Kind, Value};

use super::Keyword;
use crate::kernel::{cast, temporal};
use crate::{Error, Evaluator, Result, display};

pub(super) const KEYWORDS: &[Keyword] = &[
    Keyword::evaluating(".Q.s", 1, |evaluator, args| {
        display::console_bytes(&args[0], evaluator.session.console).map(Value::string)
    }),
    Keyword::unary(".Q.s1", |x| display::line_bytes(x).map(Value::string)),
];

pub(crate) fn variable(evaluator: &mut Evaluator, name: &[u8]) -> Option<Result<Value>> {
    let host = evaluator.host();
    Some(Ok(match name {
        [b'.', b'z', b'.', letter] if b"pndtz".contains(&letter.to_ascii_lowercase()) => {
            let (now, kind) = (Value::Atom(Atom::Timestamp(host.now())), cast::kind_from_letter(*letter)?);
            let now = if letter.is_ascii_uppercase() {
                temporal::change_zone(&now, &host.time_zone(), false)
            } else {
                Ok(now)
            };
            return Some(now.and_then(|now| temporal::convert(&now, kind)));
        }
        b".z.u" => Atom::Symbol(host.user()).into(),
        b"csv" => Atom::from_bytes(Kind::Char, b",").into(),
        _ => super::BY_NAME.get(name.strip_prefix(b".q.").unwrap_or(name))?.0.clone(),
    }))
}

pub(super) fn internal(_: &mut Evaluator, code: i64, _: &Value) -> Result<Value> {
    Err(Error::new("nyi", format!("{code}!")))
}
