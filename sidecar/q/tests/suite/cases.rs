//! Runs the files under `tests/cases`, each in a session of its own. A line that starts `q)` is entered, and the lines
//! after it are what must be printed. A line that starts `/ ` is a comment. `CASES=word` runs only the files whose
//! path holds that word.

use std::path::{Path, PathBuf};

use crate::console::{Console, on_big_stack, tidy};

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn failures(path: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(path).unwrap();
    let lines: Vec<(usize, &str)> = (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with("/ ")).collect();
    let mut console = Console::default();
    let check = |case: &[(usize, &str)]| {
        let (number, query) = (case[0].0, case[0].1.strip_prefix("q)")?);
        let (expected, printed) = (tidy(case[1..].iter().map(|line| line.1)), console.enter(query));
        (printed != expected)
            .then(|| format!("{}:{number}: q){query}\n{printed}\n  but expected\n{expected}\n", path.display()))
    };
    lines.chunk_by(|_, next| !next.1.starts_with("q)")).filter_map(check).collect()
}

#[test]
fn every_case_prints_its_answer() {
    let wanted = std::env::var("CASES").unwrap_or_default();
    let mut paths = files(Path::new("tests/cases"));
    paths.retain(|path| path.to_string_lossy().contains(&wanted));
    assert!(!paths.is_empty(), "no case files");
    let failures: Vec<String> = on_big_stack(|| paths.iter().flat_map(|path| failures(path)).collect());
    assert!(failures.is_empty(), "{} cases failed\n\n{}", failures.len(), failures.join("\n"));
}
