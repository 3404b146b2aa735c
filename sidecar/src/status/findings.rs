//! What is wrong in `.ts.processes`, in a line for each process, by shard.

use tickstack_kdb::{Date, Table, Value};

use crate::output::printable;

/// Fewer are in flight on any busy shard.
const BEHIND_AT_MESSAGES: i64 = 1000;

struct Process {
    name: String,
    role: String,
    shard: Option<i64>,
    health: String,
    detail: String,
    date: Option<Date>,
    lag: Option<i64>,
}

/// Within a shard the tickerplant comes first, since the others' troubles often follow from its own.
pub fn findings(processes: &Table) -> Vec<String> {
    let mut all = Vec::from_iter((0..processes.rows()).filter_map(|row| Process::read(processes, row)));
    all.sort_by_key(|it| (it.shard.is_none(), it.shard, it.role != "tickerplant"));
    let line = |process: &Process| {
        let open = all.iter().find(|it| it.role == "tickerplant" && it.shard == process.shard).and_then(|it| it.date);
        let shard = process.shard.map(|shard| format!("shard {shard}: ")).unwrap_or_default();
        Some(printable(&format!("{shard}{} {}", process.name, process.trouble(open)?)))
    };
    all.iter().filter_map(line).collect()
}

impl Process {
    fn read(processes: &Table, row: usize) -> Option<Process> {
        let cell = |name| processes.column(name)?.item(row);
        let word = |name| Some(cell(name)?.as_symbol()?.to_string());
        let count = |name| cell(name)?.as_atom()?.as_integer().filter(|&count| count >= 0);
        let date = match cell("date")? {
            Value::Atom(tickstack_kdb::Atom::Date(date)) if date != i32::MIN => Some(Date(date)),
            _ => None,
        };
        let detail = String::from_utf8_lossy(cell("detail")?.as_text()?).into_owned();
        let (name, role, health) = (word("name")?, word("role")?, word("health")?);
        Some(Process { name, role, shard: count("shard"), health, detail, date, lag: count("lag") })
    }

    /// `open` is its tickerplant's date.
    fn trouble(&self, open: Option<Date>) -> Option<String> {
        let behind = match (self.date.zip(open), self.lag) {
            _ if !matches!(&*self.role, "rdb" | "wdb") => None,
            (Some((own, open)), _) if own < open => Some(format!("is still reading the log of {own}")),
            (_, Some(lag @ BEHIND_AT_MESSAGES..)) => Some(format!("is {lag} messages behind")),
            _ => None,
        };
        let unwell = match &*self.health {
            // Discovery's own line stands for every process that is unknown.
            "ready" | "unknown" => None,
            "waiting" => Some(format!("is {}", self.detail)),
            health => Some(format!("is {health}: {}", self.detail)),
        };
        match (behind, unwell) {
            (Some(behind), Some(unwell)) => Some(format!("{behind}, and {unwell}")),
            (Some(behind), None) if !self.detail.is_empty() => Some(format!("{behind}, during {}", self.detail)),
            (behind, unwell) => behind.or(unwell),
        }
    }
}

#[cfg(test)]
mod tests {
    use tickstack_q::{Cancel, Limits, NoHost, Session};

    use super::*;

    #[test]
    fn only_what_is_wrong_is_named_by_shard_and_with_its_cause() {
        let table = r#"flip`name`role`shard`health`detail`date`lag!flip(
            (`gw;`gateway;0Ni;`waiting;"waiting for shard 1";0Nd;0N);
            (`rdb0;`rdb;0i;`ready;"";2024.01.03;999);
            (`wdb0;`wdb;0i;`ready;"end of day";2024.01.02;0N);
            (`hdb0;`hdb;0i;`ready;"";2024.01.01;0N);
            (`tp0;`tickerplant;0i;`ready;"";2024.01.03;0);
            (`rdb1;`rdb;1i;`degraded;"at its\ncap";2024.01.03;1000);
            (`tp1;`tickerplant;1i;`down;"it is silent";0Nd;0N))"#;
        let table = Session::default().run(&Value::string(table), &NoHost, &Limits::default(), &Cancel::default());
        assert_eq!(
            findings(table.unwrap().as_table().unwrap()),
            [
                "shard 0: wdb0 is still reading the log of 2024.01.02, during end of day",
                "shard 1: tp1 is down: it is silent",
                "shard 1: rdb1 is 1000 messages behind, and is degraded: at its\\ncap",
                "gw is waiting for shard 1",
            ]
        );
    }
}
