//! Which names are allowed.

use std::collections::HashMap;

use crate::{Problems, Spec, Table};

/// The longest name of a table, column, user or attribute.
pub const MAX_NAME_LENGTH: usize = 64;

/// A StatefulSet's name must leave room for a revision hash in a label of 63 characters.
pub const MAX_STACK_NAME_LENGTH: usize = 37;

/// The longest name of a pipeline, or of one of `spec.processes`.
pub const MAX_UNIT_NAME_LENGTH: usize = 32;
/// The most that such a name and the stack's may have together, by the same rule for `<stack>-companion-<name>`.
pub const MAX_JOINT_NAME_LENGTH: usize = 41;

pub(crate) const UNIT_NAME_PATTERN: &str = "^[a-z]([-a-z0-9]*[a-z0-9])?$";
pub(crate) const Q_NAME_PATTERN: &str = "^[A-Za-z][A-Za-z0-9_]*$";

/// q's keywords. A query could not name a table or column that is spelt like one.
const RESERVED: &str = "abs acos aj aj0 ajf ajf0 all and any asc asin asof atan attr avg avgs bin binr by ceiling \
    cols cor cos count cov cross csv cut delete deltas desc dev differ distinct div do dsave each ej ema enlist eval \
    except exec exit exp fby fills first fkeys flip floor from get getenv group gtime hclose hcount hdel hopen hsym \
    iasc idesc if ij ijf in insert inter inv key keys last like lj ljf load log lower lsq ltime ltrim mavg max maxs \
    mcount md5 mdev med meta min mins mmax mmin mmu mod msum neg next not null or over parse peach pj prd prds prev \
    prior rand rank ratios raze read0 read1 reciprocal reval reverse rload rotate rsave rtrim save scan scov sdev \
    select set setenv show signum sin sqrt ss ssr string sublist sum sums sv svar system tables tan til trim type uj \
    ujf ungroup union update upper upsert value var view views vs wavg where while within wj wj1 wsum ww xasc xbar \
    xcol xcols xdesc xexp xgroup xkey xlog xprev xrank";

pub fn check_q_name(name: &str) -> Result<(), String> {
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        Err(format!("{name:?} is not a q name: start with a letter, then use letters, digits and underscores"))
    } else if name.len() > MAX_NAME_LENGTH {
        Err(format!("a name has at most {MAX_NAME_LENGTH} characters"))
    } else if matches!(name, "date" | "i") {
        Err(format!("{name:?} is taken: queries see it as a column of every table"))
    } else if RESERVED.split(' ').any(|word| word == name) {
        Err(format!("{name:?} is a reserved word in q, so no query could name it"))
    } else {
        Ok(())
    }
}

/// The API server gets a bare `y`, `n`, `on` or `off` as one of these, and what was written is lost by then.
pub(crate) fn check_not_boolean(name: &str) -> Result<(), String> {
    match name {
        "true" | "false" => {
            Err(format!("kubectl makes {name} of a bare name such as y, n, on or off; put it in quotes"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_user_name(name: &str) -> Result<(), String> {
    if name == crate::INTERNAL_USER {
        Err(format!("{name:?} is taken: the roles log in as it"))
    } else if name.contains(|c: char| c == ':' || c.is_control()) {
        Err("a kdb+ login cannot carry a colon or a control character here".into())
    } else {
        Ok(())
    }
}

/// The stack's name goes into the names of Services and pods, so it follows their rules even with no cluster.
pub fn check_stack_name(name: &str) -> Result<(), String> {
    check_label(name, "a stack", MAX_STACK_NAME_LENGTH)
}

pub(crate) fn check_unit_name(name: &str) -> Result<(), String> {
    check_label(name, "a pod", MAX_UNIT_NAME_LENGTH)
}

fn check_label(name: &str, what: &str, most: usize) -> Result<(), String> {
    let allowed = name.len() <= most
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    allowed.then_some(()).ok_or_else(|| {
        format!(
            "{name:?} cannot name {what}: use at most {most} lower-case letters, digits and hyphens, starting with a \
             letter and not ending with a hyphen"
        )
    })
}

/// Tables and columns become folders and files. It is only a warning because q tells the names apart, as Linux does.
pub(crate) fn warn_of_case(tables: &[Table], warnings: &mut Problems) {
    let mut warn = |list: &str, taken: &[&str], names: &mut dyn Iterator<Item = &str>| {
        let mut seen: HashMap<_, _> = taken.iter().map(|&name| (name.to_owned(), name.to_owned())).collect();
        for (index, name) in names.enumerate() {
            if let Some(other) = seen.insert(name.to_ascii_lowercase(), name.into()) {
                let risk = "where case is ignored, as on macOS and SMB shares, one's files would overwrite the other's";
                warnings
                    .add(format!("{list}[{index}].name"), format!("{name} and {other} differ only in case: {risk}"));
            }
        }
    };
    warn("spec.tables", &["sym"], &mut tables.iter().map(|table| &*table.name));
    // A reference table is one file.
    for (index, table) in tables.iter().enumerate().filter(|(_, table)| table.keys.is_empty()) {
        warn(&format!("spec.tables[{index}].columns"), &[], &mut table.columns.iter().map(|column| &*column.name));
    }
}

impl Spec {
    /// Checks that the pods of its pipelines and programs can be named, in a stack called `stack`.
    pub fn check_pod_names(&self, stack: &str) -> Result<(), Problems> {
        let pipelines = self.pipelines.iter().enumerate().map(|(at, it)| ("pipelines", at, &it.name));
        let programs = self.processes.iter().enumerate().map(|(at, it)| ("processes", at, &it.name));
        let (room, mut problems) = (MAX_JOINT_NAME_LENGTH.saturating_sub(stack.len()), Problems::default());
        for (list, at, _) in pipelines.chain(programs).filter(|(_, _, name)| name.len() > room) {
            let reason = format!("a pod's name has room for only {room} characters after the stack's");
            problems.add(format!("spec.{list}[{at}].name"), reason);
        }
        problems.into_result()
    }
}
