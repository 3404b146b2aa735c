//! Values to bytes.

use std::ops::Range;

use crate::{Atom, Attribute, Function, Kind, List, Symbol, Value, Vector, match_data};

pub fn encode(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(&mut out, value);
    out
}

pub fn encode_into(out: &mut Vec<u8>, value: &Value) {
    encode_without(out, value, &mut |_, _| false)
}

/// Leaves out the items of each vector that `takes` accepts. It is told where in `out` they belong.
pub(super) fn encode_without(out: &mut Vec<u8>, value: &Value, takes: &mut impl FnMut(usize, &Vector) -> bool) {
    match value {
        Value::Atom(Atom::Symbol(name)) => put_symbol(out, name),
        Value::Atom(atom) => {
            out.push(value.type_code() as u8);
            out.extend_from_slice(atom.bytes());
        }
        Value::Vector(vector) => {
            put_header(out, vector.kind() as u8, vector.attribute(), vector.len());
            if !takes(out.len(), vector) {
                put_items(out, vector, 0..vector.len());
            }
        }
        Value::List(list) => put_list(out, list, takes),
        Value::Dict(dict) => {
            out.push(if dict.is_sorted() { 127 } else { 99 });
            encode_without(out, dict.keys(), takes);
            encode_without(out, dict.values(), takes);
        }
        Value::Table(table) => {
            put_table_header(out, table.attribute(), table.names());
            table.columns().iter().for_each(|column| encode_without(out, column, takes));
        }
        Value::Function(function) => put_function(out, function),
    }
}

/// A symbol atom.
pub fn put_symbol(out: &mut Vec<u8>, name: &[u8]) {
    out.push(-(Kind::Symbol as i8) as u8);
    put_name(out, name);
}

/// Opens a vector of `kind`, or a general list for `None`. Its items must follow.
#[inline]
pub fn put_list_header(out: &mut Vec<u8>, kind: Option<Kind>, count: usize) {
    put_header(out, kind.map_or(0, |kind| kind as u8), Attribute::None, count);
}

/// Opens a table. A column for each name must follow.
pub fn put_table_header(out: &mut Vec<u8>, attribute: Attribute, names: &[Symbol]) {
    out.extend_from_slice(&[98, attribute as u8, 99]);
    put_list_header(out, Some(Kind::Symbol), names.len());
    names.iter().for_each(|name| put_name(out, name));
    put_list_header(out, None, names.len());
}

/// A count that overflows belongs to a value too long for any frame, which `put_frame` refuses.
#[inline]
fn put_header(out: &mut Vec<u8>, code: u8, attribute: Attribute, count: usize) {
    let [a, b, c, d] = (count as u32).to_le_bytes();
    out.extend_from_slice(&[code, attribute as u8, a, b, c, d]);
}

/// Text and the NUL that ends it, as [`super::Reader::name`] reads.
#[inline]
pub fn put_name(out: &mut Vec<u8>, name: &[u8]) {
    out.extend_from_slice(name);
    out.push(0);
}

fn put_items(out: &mut Vec<u8>, vector: &Vector, range: Range<usize>) {
    match_data!(
        vector.data(),
        buffer => out.extend_from_slice(bytemuck::cast_slice(&buffer[range])),
        symbols => symbols.domain().put_names(out, &symbols.codes()[range]),
    )
}

fn put_list(out: &mut Vec<u8>, list: &List, takes: &mut impl FnMut(usize, &Vector) -> bool) {
    put_header(out, 0, list.attribute(), list.len());
    match list.as_flat() {
        Some((items, bounds)) => {
            for pair in bounds.windows(2) {
                put_list_header(out, Some(items.kind()), pair[1] - pair[0]);
                put_items(out, items, pair[0]..pair[1]);
            }
        }
        None => list.iter().for_each(|item| encode_without(out, &item, takes)),
    }
}

fn put_function(out: &mut Vec<u8>, function: &Function) {
    out.push(function.type_code() as u8);
    match function {
        Function::Lambda(lambda) => {
            put_name(out, &lambda.context);
            put_list_header(out, Some(Kind::Char), lambda.source.len());
            out.extend_from_slice(&lambda.source);
        }
        Function::Unary(number) | Function::Binary(number) | Function::Iterator(number) => out.push(*number),
        Function::Projection(parts) | Function::Composition(parts) => {
            out.extend_from_slice(&(parts.len() as u32).to_le_bytes());
            parts.iter().for_each(|part| encode_into(out, part));
        }
        Function::Derived(_, operand) => encode_into(out, operand),
    }
}
