//! Matrices of floats, held as lists of rows.

use tickstack_kdb::{Kind, Value};

use super::list::{self, items};
use super::num::{Items, float};
use crate::budget::{reserve, spend};
use crate::{Result, fail};

type Rows = Vec<Vec<f64>>;

fn row(value: &Value) -> Result<Vec<f64>> {
    if value.type_code() == Kind::Float as i8 { Ok(Items::of(value)?.as_slice().to_vec()) } else { fail("type") }
}

fn rows(value: &Value) -> Result<Rows> {
    let Some(first) = value.item(0) else { return fail("type") };
    reserve(value.count(), (first.count() + 3) * size_of::<f64>())?;
    items(value).map(|item| if item.count() == first.count() { row(&item) } else { fail("length") }).collect()
}

fn from_rows(rows: Rows) -> Value {
    Value::list(rows.into_iter().map(|row| Value::vector(Kind::Float, row)))
}

/// The sum of `rows`, each scaled by its weight.
fn combine(weights: &[f64], rows: &Rows) -> Result<Vec<f64>> {
    if weights.len() != rows.len() {
        return fail("length");
    }
    let mut total = vec![0.0; rows[0].len()];
    for (weight, row) in weights.iter().zip(rows) {
        spend(row.len())?;
        total.iter_mut().zip(row).for_each(|(sum, item)| *sum += weight * item);
    }
    Ok(total)
}

pub fn mmu(x: &Value, y: &Value) -> Result<Value> {
    let right = if y.as_vector().is_some() { None } else { Some(rows(y)?) };
    let product = |left: &Value| match &right {
        Some(right) => Ok(Value::vector(Kind::Float, combine(&row(left)?, right)?)),
        None if left.count() != y.count() => fail("length"),
        None => spend(y.count())
            .and_then(|()| Ok(float(row(left)?.iter().zip(row(y)?).fold(0.0, |sum, (x, y)| sum + x * y)))),
    };
    if matches!(x, Value::List(_)) { list::each(x, product) } else { product(x) }
}

/// By Gauss-Jordan elimination with partial pivoting. A singular matrix gives nulls.
pub fn inv(x: &Value) -> Result<Value> {
    let mut rows = rows(x)?;
    let size = rows.len();
    if rows[0].len() != size {
        return fail("length");
    }
    reserve(size, 2 * size * size_of::<f64>())?;
    for (index, row) in rows.iter_mut().enumerate() {
        row.extend((0..size).map(|column| f64::from(column == index)));
    }
    for column in 0..size {
        let best = (column..size).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
        rows.swap(column, best.unwrap_or(column));
        let scale = if rows[column][column] == 0.0 { f64::NAN } else { rows[column][column] };
        let pivot: Vec<f64> = rows[column].iter().map(|item| item / scale).collect();
        for row in &mut rows {
            spend(row.len())?;
            let factor = row[column];
            row.iter_mut().zip(&pivot).for_each(|(item, pivot)| *item -= factor * pivot);
        }
        rows[column] = pivot;
    }
    Ok(from_rows(rows.into_iter().map(|mut row| row.split_off(size)).collect()))
}

/// Solves the normal equations.
pub fn lsq(x: &Value, y: &Value) -> Result<Value> {
    let across = list::flip(y)?;
    mmu(&mmu(x, &across)?, &inv(&mmu(y, &across)?)?)
}
