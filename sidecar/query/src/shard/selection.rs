//! A choice of a part's rows.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::Pod;
use tickstack_kdb::{Buffer, Data, Symbols, Value, match_data};
use tickstack_q::Result;
use tickstack_q::budget::reserve;
use tickstack_q::kernel::list;

use super::Part;
use super::by_symbol::Run;
use crate::gather::take;

#[derive(Clone)]
pub(super) enum Selection {
    Span(Range<usize>),
    Listed(Vec<u32>),
    Runs(Vec<Run>),
}

impl Default for Selection {
    fn default() -> Selection {
        Selection::Span(0..0)
    }
}

impl Selection {
    pub fn len(&self) -> usize {
        match self {
            Selection::Span(span) => span.len(),
            Selection::Listed(rows) => rows.len(),
            Selection::Runs(runs) => runs.iter().map(|run| run.places.len()).sum(),
        }
    }

    pub fn numbers(&self, part: &Part) -> Cow<'_, [u32]> {
        match self {
            Selection::Span(span) => (span.start as u32..span.end as u32).collect(),
            Selection::Listed(rows) => rows.into(),
            Selection::Runs(runs) => {
                let lists = part.index.by_symbol.lists();
                runs.iter().map(|run| lists.rows(run)).collect::<Vec<_>>().concat().into()
            }
        }
    }

    /// Turns positions in the selection, which must not fall, into row numbers.
    pub fn locate(&self, part: &Part, positions: &mut [u32]) {
        match self {
            Selection::Span(span) => positions.iter_mut().for_each(|position| *position += span.start as u32),
            Selection::Listed(rows) => positions.iter_mut().for_each(|position| *position = rows[*position as usize]),
            Selection::Runs(runs) => {
                let (lists, mut run, mut start) = (part.index.by_symbol.lists(), 0, 0);
                for position in positions {
                    while *position as usize >= start + runs[run].places.len() {
                        start += runs[run].places.len();
                        run += 1;
                    }
                    *position = lists.row(&runs[run], *position as usize - start);
                }
            }
        }
    }

    pub fn append(&mut self, part: &Part, more: Selection) {
        match (&mut *self, &more) {
            (Selection::Span(span), _) if span.start == span.end => *self = more,
            _ if more.len() == 0 => {}
            (Selection::Span(span), Selection::Span(more)) if span.end == more.start => span.end = more.end,
            (Selection::Runs(runs), Selection::Runs(more)) => runs.extend_from_slice(more),
            (Selection::Listed(rows), _) => rows.extend_from_slice(&more.numbers(part)),
            _ => *self = Selection::Listed([self.numbers(part), more.numbers(part)].concat()),
        }
    }

    pub fn slice(&self, part: &Part, range: Range<usize>) -> Selection {
        match self {
            Selection::Span(span) => Selection::Span(span.start + range.start..span.start + range.end),
            _ => {
                let mut rows = Vec::from_iter(range.start as u32..range.end as u32);
                self.locate(part, &mut rows);
                Selection::Listed(rows)
            }
        }
    }

    /// The chosen items of the part's column of this number.
    pub fn column(&self, part: &Part, number: usize) -> Result<Value> {
        let column = &part.rows.columns()[number];
        let (Selection::Runs(runs), Value::Vector(vector)) = (self, column) else {
            return match self {
                Selection::Span(span) => Ok(list::slice(column, span.clone())),
                _ => take(column, &self.numbers(part)),
            };
        };
        reserve(self.len(), vector.kind().width().unwrap_or(size_of::<u32>()))?;
        let data: Data = match_data!(
            vector.data(),
            buffer => self.items(part, number, buffer).into(),
            symbols => {
                let codes = if *part.rows.names()[number] == *b"sym" {
                    let mut codes = Vec::with_capacity(self.len());
                    runs.iter().for_each(|run| codes.resize(codes.len() + run.places.len(), run.code));
                    codes.into()
                } else {
                    self.items(part, number, symbols.codes())
                };
                Symbols::new(codes, symbols.domain().clone()).into()
            },
        );
        Ok(Value::vector(vector.kind(), data))
    }

    pub fn arrivals(&self, part: &Part) -> Buffer<i64> {
        self.items(part, part.rows.columns().len(), &part.arrivals)
    }

    fn items<T: Pod + Send + Sync>(&self, part: &Part, number: usize, source: &Buffer<T>) -> Buffer<T> {
        match self {
            Selection::Span(span) => source.slice(span.clone()),
            Selection::Listed(rows) => rows.iter().map(|&row| source[row as usize]).collect(),
            Selection::Runs(runs) => part.index.by_symbol.read(number, source, runs).into(),
        }
    }
}
