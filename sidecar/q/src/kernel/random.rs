//! Roll, Deal and Permute.

use fastrand::Rng;
use foldhash::HashMap;
use tickstack_kdb::{Atom, Kind, Value};

use super::list::{self, is_atom};
use super::num::{self, Items, integers, is_float, longs, retype};
use crate::budget::{reserve, spend};
use crate::{Result, fail};

/// `count` numbers below `bound`, all different if `distinct`.
fn draw(random: &mut Rng, count: usize, bound: i64, distinct: bool) -> Result<Vec<i64>> {
    if bound < 1 && count > 0 || distinct && count as u64 > bound as u64 {
        return fail("length");
    } else if !distinct {
        return list::indices(count, |_| random.i64(0..bound));
    }
    // A shuffle that records only the places it has disturbed.
    reserve(count, 5 * size_of::<i64>())?;
    let mut moved = HashMap::default();
    let deal = |place: i64| {
        let displaced = moved.remove(&place).unwrap_or(place);
        let other = random.i64(place..bound);
        spend(8).map(|()| if other == place { displaced } else { moved.insert(other, displaced).unwrap_or(other) })
    };
    (0..count as i64).map(deal).collect()
}

/// `x?y`, for an integer `x`.
pub fn roll(random: &mut Rng, x: &Value, y: &Value) -> Result<Value> {
    let (count, distinct) = match num::integer(x)? {
        i64::MIN if is_atom(y) => (num::natural(y)?, true),
        i64::MIN => (y.count(), true),
        count => (count.unsigned_abs() as usize, count < 0),
    };
    let atom = match y {
        Value::Atom(atom) => atom,
        Value::Function(_) => return fail("type"),
        Value::Dict(dict) => return roll(random, x, dict.values()),
        _ => return list::pick(y, &draw(random, count, y.count() as i64, distinct)?),
    };
    reserve(count, 16)?;
    let mut below = |bound: i64| draw(random, count, bound, distinct).map(longs);
    match atom {
        Atom::Boolean(_) => retype(&below(2)?, Kind::Boolean),
        Atom::Byte(0) => retype(&below(256)?, Kind::Byte),
        Atom::Char(_) => list::pick(&Value::string("abcdefghijklmnopqrstuvwxyz"), integers(&below(26)?)?.as_slice()),
        Atom::Symbol(length) => {
            let &[length @ b'1'..=b'8'] = &**length else { return fail("domain") };
            let length = length - b'0';
            let name = |&number: &i64| (0..length).map(|at| b'a' + (number >> (4 * at) & 15) as u8).collect::<Vec<_>>();
            Ok(Value::symbols(integers(&below(1 << (4 * length))?)?.as_slice().iter().map(name)))
        }
        Atom::Guid(_) => {
            Ok(Value::vector(Kind::Guid, (0..count).map(|_| random.u128(..).to_be_bytes()).collect::<Vec<_>>()))
        }
        Atom::Long(0) => list::indices(count, |_| random.i64(..)).map(longs),
        Atom::Int(0) => Ok(Value::vector(Kind::Int, (0..count).map(|_| random.i32(..)).collect::<Vec<_>>())),
        _ if is_float(atom.kind()) && distinct => fail("type"),
        _ if is_float(atom.kind()) => {
            let bound = Items::<f64>::of(y)?.as_slice()[0];
            retype(
                &Value::vector(Kind::Float, (0..count).map(|_| random.f64() * bound).collect::<Vec<_>>()),
                atom.kind(),
            )
        }
        _ => match Items::<i64>::of(y)?.as_slice()[0] {
            ..0 => fail("domain"),
            bound => retype(&below(if distinct { bound } else { bound.max(1) })?, atom.kind()),
        },
    }
}
