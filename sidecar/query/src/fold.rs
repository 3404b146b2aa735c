//! Aggregates that can be worked out in parts. A shard folds rows into a state for each group, and the gateway merges
//! the states. Nulls and types follow the evaluator's own aggregates.

use tickstack_kdb::{Kind, Table, Value};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::aggregate::{highest, total_kind};
use tickstack_q::kernel::num::{Items, Num, kind_of};
use tickstack_q::kernel::simd::vectorised;
use tickstack_q::{Result, fail, with_storage};

use crate::piece::malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    /// Of weights and values.
    WeightedMean,
    /// Of two columns, or of one with itself.
    Moments,
}

/// What the gateway makes of merged [`Fold::Moments`]. Each but the last has so many fewer degrees of freedom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Covariance(f64),
    Deviation(f64),
    Correlation,
}

/// The group of each row of a block.
#[derive(Clone, Copy)]
pub(crate) enum Ids<'a> {
    /// A group and a count of rows, and so on.
    Runs(&'a [(u32, usize)]),
    Each(&'a [u32]),
}

/// A fold in progress.
pub(crate) trait States {
    /// Takes in a block of rows. There are `groups` so far.
    fn add(&mut self, ids: Ids, groups: usize, args: &[Value]) -> Result<()>;
    fn columns(&self) -> Vec<Value>;
}

const NAMES: [(Fold, &str); 7] = [
    (Fold::Count, "count"),
    (Fold::Sum, "sum"),
    (Fold::Min, "min"),
    (Fold::Max, "max"),
    (Fold::Mean, "avg"),
    (Fold::WeightedMean, "wavg"),
    (Fold::Moments, "moments"),
];

impl Fold {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn named(name: &[u8]) -> Option<Fold> {
        NAMES.iter().find(|known| known.1.as_bytes() == name).map(|known| known.0)
    }

    /// For arguments of the types of `args`.
    pub fn start(self, args: &[Value]) -> Result<Box<dyn States>> {
        let add_pairs = |[a, b]: [f64; 2], [c, d]: [f64; 2]| [a + c, b + d];
        Ok(match (self, args) {
            (Fold::Count, _) => Box::new(Counts(Vec::new())),
            (Fold::Sum, [x]) => {
                let kind = total_kind(x)?;
                with_storage!(
                    kind,
                    T => lanes(kind, [T::default()], |[sum], x: T, _| [sum.plus_ignoring_null(x.or(T::default()))], add),
                    _ => return fail("type"),
                )
            }
            (Fold::Min, [x]) => {
                let kind = kind_of(x)?;
                with_storage!(kind, T => lanes(kind, [highest(kind)], |s, x: T, _| least(s, [x]), least), _ => return fail("type"))
            }
            (Fold::Max, [x]) => {
                let kind = kind_of(x)?;
                with_storage!(
                    kind,
                    T => lanes(kind, [<T as Num>::NEG_INFINITY], |s, x: T, _| greatest(s, [x]), greatest),
                    _ => return fail("type"),
                )
            }
            (Fold::Mean, [_]) => {
                let step =
                    |[sum, count]: [f64; 2], x: f64, _| [sum + x.or(0.0), count + if x.is_nan() { 0.0 } else { 1.0 }];
                lanes(Kind::Float, [0.0; 2], step, add_pairs)
            }
            (Fold::WeightedMean, [_, _]) => {
                let step = |[sum, total]: [f64; 2], weight: f64, x: f64| {
                    let (term, weight) = if weight.is_nan() | x.is_nan() { (0.0, 0.0) } else { (weight * x, weight) };
                    [sum + term, total + weight]
                };
                lanes(Kind::Float, [0.0; 2], step, add_pairs)
            }
            (Fold::Moments, [_] | [_, _]) => Box::new(Spreads(Vec::new())),
            _ => return fail("rank"),
        })
    }

    /// The aggregate of each group, from rows of states that belong to the groups `ids`.
    pub fn finish(self, states: &Table, ids: &[u32], groups: usize, statistic: Statistic) -> Result<Value> {
        let columns = states.columns();
        let kind = kind_of(columns.first().ok_or_else(malformed)?)?;
        let floats = |items: Vec<f64>| Ok(Value::vector(Kind::Float, items));
        match self {
            // A total may be a NaN, or have a null's bits, and must not be skipped as a null would be.
            Fold::Count | Fold::Sum => with_storage!(
                kind,
                T => Ok(Value::vector(kind, merge(columns, ids, groups, [T::default()], add)?.into_flattened())),
                _ => Err(malformed()),
            ),
            Fold::Min | Fold::Max => {
                let mut extremes = self.start(columns)?;
                extremes.add(Ids::Each(ids), groups, columns)?;
                Ok(extremes.columns().remove(0))
            }
            Fold::Mean | Fold::WeightedMean => {
                let merged = merge(columns, ids, groups, [0.0; 2], |[a, b], [c, d]| [a + c, b + d])?;
                floats(
                    merged.iter().map(|&[sum, weight]| if weight == 0.0 { f64::NAN } else { sum / weight }).collect(),
                )
            }
            Fold::Moments => {
                let measure = |&[count, _, _, xx, yy, xy]: &[f64; 6]| match statistic {
                    Statistic::Covariance(lost) | Statistic::Deviation(lost) if count <= lost => f64::NAN,
                    Statistic::Covariance(lost) => xy / (count - lost),
                    Statistic::Deviation(lost) => (xx / (count - lost)).sqrt(),
                    Statistic::Correlation => xy / (xx * yy).sqrt(),
                };
                floats(merge(columns, ids, groups, [0.0; 6], pool)?.iter().map(measure).collect())
            }
        }
    }
}

fn add<T: Num>([x]: [T; 1], [y]: [T; 1]) -> [T; 1] {
    [x.plus_ignoring_null(y)]
}

fn least<T: Num>([least]: [T; 1], [x]: [T; 1]) -> [T; 1] {
    [if x < least && (T::FLOAT || !x.is_null()) { x } else { least }]
}

fn greatest<T: Num>([greatest]: [T; 1], [x]: [T; 1]) -> [T; 1] {
    [if x > greatest { x } else { greatest }]
}

/// Chan's rule for the count, means and centred products of two samples taken together.
fn pool(left: [f64; 6], right: [f64; 6]) -> [f64; 6] {
    let ([m, x, y, xx, yy, xy], [n, u, v, uu, vv, uv]) = (left, right);
    if m == 0.0 || n == 0.0 {
        return if m == 0.0 { right } else { left };
    }
    let (dx, dy, share) = (u - x, v - y, n / (m + n));
    let weight = m * share;
    [
        m + n,
        x + dx * share,
        y + dy * share,
        xx + uu + dx * dx * weight,
        yy + vv + dy * dy * weight,
        xy + uv + dx * dy * weight,
    ]
}

fn merge<T: Num, const N: usize>(
    columns: &[Value],
    ids: &[u32],
    groups: usize,
    zero: [T; N],
    combine: impl Fn([T; N], [T; N]) -> [T; N],
) -> Result<Vec<[T; N]>> {
    let columns = columns.iter().map(Items::<T>::of).collect::<Result<Vec<_>>>()?;
    let columns: Vec<&[T]> = columns.iter().map(Items::as_slice).filter(|column| column.len() == ids.len()).collect();
    let columns: [&[T]; N] = columns.try_into().map_err(|_| malformed())?;
    let mut merged = Vec::new();
    grow(&mut merged, groups, zero)?;
    for (row, &id) in ids.iter().enumerate() {
        merged[id as usize] = combine(merged[id as usize], columns.map(|column| column[row]));
    }
    Ok(merged)
}

fn grow<S: Clone>(states: &mut Vec<S>, groups: usize, zero: S) -> Result<()> {
    if groups > states.capacity() {
        reserve(groups, 2 * size_of::<S>())?;
    }
    states.resize(groups, zero);
    Ok(())
}

fn transposed<T: Num, const N: usize>(kind: Kind, states: &[[T; N]]) -> Vec<Value> {
    (0..N).map(|field| Value::vector(kind, T::data(states.iter().map(|state| state[field]).collect()))).collect()
}

/// Runs `work` on the first and last of `args`, which may be the same.
fn with_pair<T: Num>(args: &[Value], work: impl FnOnce(&[T], &[T])) -> Result<()> {
    let (x, y) = (Items::<T>::of(&args[0])?, args.get(1).map(Items::<T>::of).transpose()?);
    work(x.as_slice(), y.as_ref().unwrap_or(&x).as_slice());
    Ok(())
}

#[inline]
fn each_run<T>(runs: &[(u32, usize)], x: &[T], y: &[T], mut work: impl FnMut(u32, &[T], &[T])) {
    let mut start = 0;
    for &(id, len) in runs {
        work(id, &x[start..start + len], &y[start..start + len]);
        start += len;
    }
}

/// Folds several rows at once, in lanes that the compiler turns into vector instructions.
#[inline]
fn in_lanes<T: Num, const N: usize>(
    x: &[T],
    y: &[T],
    zero: [T; N],
    step: impl Fn([T; N], T, T) -> [T; N],
    combine: impl Fn([T; N], [T; N]) -> [T; N],
) -> [T; N] {
    const LANES: usize = 8;
    let whole = if x.len() < 2 * LANES { 0 } else { x.len() / LANES * LANES };
    let mut state = zero;
    if whole > 0 {
        let (x, y, step) = (x[..whole].as_chunks::<LANES>().0, y[..whole].as_chunks::<LANES>().0, &step);
        let fields = vectorised(
            #[inline(always)]
            move || {
                let mut fields = zero.map(|zero| [zero; LANES]);
                for (x, y) in x.iter().zip(y) {
                    for lane in 0..LANES {
                        let mut state = zero;
                        state.iter_mut().zip(&fields).for_each(|(item, field)| *item = field[lane]);
                        fields
                            .iter_mut()
                            .zip(step(state, x[lane], y[lane]))
                            .for_each(|(field, item)| field[lane] = item);
                    }
                }
                fields
            },
        );
        state = (0..LANES).map(|lane| std::array::from_fn(|field| fields[field][lane])).fold(zero, combine);
    }
    x[whole..].iter().zip(&y[whole..]).fold(state, |state, (&x, &y)| step(state, x, y))
}

struct Counts(Vec<[i64; 1]>);

impl States for Counts {
    fn add(&mut self, ids: Ids, groups: usize, _: &[Value]) -> Result<()> {
        grow(&mut self.0, groups, [0])?;
        let counts = &mut self.0[..];
        match ids {
            Ids::Runs(runs) => runs.iter().for_each(|&(id, len)| counts[id as usize][0] += len as i64),
            Ids::Each(ids) => ids.iter().for_each(|&id| counts[id as usize][0] += 1),
        }
        Ok(())
    }

    fn columns(&self) -> Vec<Value> {
        transposed(Kind::Long, &self.0)
    }
}

/// A fold whose states combine cheaply, so that one group's rows can be taken in several lanes at once.
struct Lanes<T, const N: usize, Step, Combine> {
    kind: Kind,
    zero: [T; N],
    states: Vec<[T; N]>,
    step: Step,
    combine: Combine,
}

fn lanes<T: Num, const N: usize>(
    kind: Kind,
    zero: [T; N],
    step: impl Fn([T; N], T, T) -> [T; N] + 'static,
    combine: impl Fn([T; N], [T; N]) -> [T; N] + 'static,
) -> Box<dyn States> {
    Box::new(Lanes { kind, zero, states: Vec::new(), step, combine })
}

impl<T: Num, const N: usize, Step, Combine> States for Lanes<T, N, Step, Combine>
where
    Step: Fn([T; N], T, T) -> [T; N],
    Combine: Fn([T; N], [T; N]) -> [T; N],
{
    fn add(&mut self, ids: Ids, groups: usize, args: &[Value]) -> Result<()> {
        grow(&mut self.states, groups, self.zero)?;
        let (states, zero, step, combine) = (&mut self.states[..], self.zero, &self.step, &self.combine);
        with_pair(args, |x: &[T], y| match ids {
            Ids::Each(ids) => {
                for ((&id, &x), &y) in ids.iter().zip(x).zip(y) {
                    states[id as usize] = step(states[id as usize], x, y);
                }
            }
            Ids::Runs(runs) => each_run(runs, x, y, |id, x, y| {
                states[id as usize] = combine(states[id as usize], in_lanes(x, y, zero, step, combine));
            }),
        })
    }

    fn columns(&self) -> Vec<Value> {
        transposed(self.kind, &self.states)
    }
}

/// Sums are of distances from a group's first pair, so that a small spread round a large price does not cancel.
#[derive(Clone, Copy, Default)]
struct Spread {
    origin: [f64; 2],
    /// The count, the two sums, the two sums of squares, and the sum of products.
    sums: [f64; 6],
}

impl Spread {
    #[inline(always)]
    fn step([x0, y0]: [f64; 2], [count, xs, ys, xx, yy, xy]: [f64; 6], x: f64, y: f64) -> [f64; 6] {
        let (one, x, y) = if x.is_nan() | y.is_nan() { (0.0, 0.0, 0.0) } else { (1.0, x - x0, y - y0) };
        [count + one, xs + x, ys + y, xx + x * x, yy + y * y, xy + x * y]
    }

    #[inline]
    fn add(&mut self, x: f64, y: f64) {
        if self.sums[0] == 0.0 {
            self.origin = [x, y];
        }
        self.sums = Spread::step(self.origin, self.sums, x, y);
    }

    fn add_all(&mut self, mut x: &[f64], mut y: &[f64]) {
        while self.sums[0] == 0.0
            && let (Some(&x), Some(&y)) = (x.split_off_first(), y.split_off_first())
        {
            self.add(x, y);
        }
        let (origin, add) = (self.origin, |a: [f64; 6], b: [f64; 6]| std::array::from_fn(|field| a[field] + b[field]));
        self.sums = add(self.sums, in_lanes(x, y, [0.0; 6], move |sums, x, y| Spread::step(origin, sums, x, y), add));
    }

    fn centred(&self) -> [f64; 6] {
        let Spread { origin, sums: [count, x, y, xx, yy, product] } = *self;
        let (dx, dy) = (x / count, y / count);
        let square = |sum: f64| if sum < 0.0 { 0.0 } else { sum };
        [count, origin[0] + dx, origin[1] + dy, square(xx - x * dx), square(yy - y * dy), product - x * dy]
    }
}

struct Spreads(Vec<Spread>);

impl States for Spreads {
    fn add(&mut self, ids: Ids, groups: usize, args: &[Value]) -> Result<()> {
        grow(&mut self.0, groups, Spread::default())?;
        let spreads = &mut self.0[..];
        with_pair(args, |x: &[f64], y| match ids {
            Ids::Each(ids) => ids.iter().zip(x).zip(y).for_each(|((&id, &x), &y)| spreads[id as usize].add(x, y)),
            Ids::Runs(runs) => each_run(runs, x, y, |id, x, y| spreads[id as usize].add_all(x, y)),
        })
    }

    fn columns(&self) -> Vec<Value> {
        transposed(Kind::Float, &self.0.iter().map(Spread::centred).collect::<Vec<_>>())
    }
}
