//! Runs the examples in KX's reference pages, and reports the share that print what the page shows.
//!
//! `TICKSTACK_Q_REFERENCE` names the folder `docs/ref` of a clone of KxSystems/docs. `PAGE` picks one page.
//!
//! An example is a line that starts `q)` in a code block, with the output under it. Each page runs from the top in one
//! session, with `\P` reset for each block. A line with no output prepares later ones and is not scored. An example is
//! left out only if:
//!
//! - it needs the outside world: it names a file or process, is typed into the debugger, runs a system command other
//!   than those in [`PURE_COMMANDS`], or is refused with `access`;
//! - it needs random numbers, the clock or the user's name: it prints something else when the page is run again
//!   with others;
//! - it is not self-contained: it fails on a name that nothing above it on the page assigns;
//! - it mentions a variable last assigned by a line that was left out for one of those reasons;
//! - it follows, in the same block, a line that names a file or loads one, and so may show what that line did.
//!
//! Everything else is scored, including what is not implemented and what the page has wrong. Output must match to the
//! character, on a console of either q's default size or its largest, except for spaces at the ends of lines, comments
//! beside the output, and the trace under an error.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use crate::console::{Console, on_big_stack, tidy};

const PURE_COMMANDS: [&str; 6] = ["P", "c", "d", "a", "v", "f"];
const ERROR_WORDS: [&str; 22] = [
    "type", "length", "rank", "domain", "nyi", "limit", "stack", "stop", "wsfull", "assign", "cast", "mismatch",
    "insert", "step", "stype", "char", "from", "parse", "params", "json", "badmsg", "noupdate",
];

struct Example {
    line: usize,
    starts_block: bool,
    input: String,
    shown: String,
}

fn is_unfinished(input: &str) -> bool {
    let code = input.split(" /").next().unwrap_or(input);
    let outside_strings: String = code.replace("\\\"", "").split('"').step_by(2).collect();
    outside_strings.matches(['(', '[', '{']).count() > outside_strings.matches([')', ']', '}']).count()
}

/// What follows a prompt such as `q)` or `q.foo)`.
fn after_prompt(line: &str) -> Option<&str> {
    let (prompt, input) = line.split_once(')')?;
    (prompt == "q" || prompt.starts_with("q.") && prompt[2..].chars().all(char::is_alphanumeric)).then_some(input)
}

fn examples(page: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    let (mut indent, mut is_open, mut in_comment) = (None, false, false);
    for (number, line) in (1..).zip(page.lines()) {
        in_comment = (in_comment || indent.is_none() && line.contains("<!--")) && !line.contains("-->");
        if line.trim_start().starts_with("```") && !in_comment {
            (indent, is_open) = (indent.xor(line.find('`')), false);
            continue;
        }
        let Some(line) = indent.map(|indent| line.get(indent..).unwrap_or("")) else { continue };
        match (after_prompt(line), examples.last_mut().filter(|_| is_open)) {
            (Some(input), _) => {
                examples.push(Example {
                    line: number,
                    starts_block: !is_open,
                    input: input.to_owned(),
                    shown: String::new(),
                });
                is_open = true;
            }
            (None, Some(last)) if last.shown.is_empty() && line.starts_with(' ') && is_unfinished(&last.input) => {
                last.input += &format!("\n{line}")
            }
            (None, Some(last)) => last.shown += &format!("{line}\n"),
            (None, None) => {}
        }
    }
    examples
}

/// The output as shown, without comments or an error's trace.
fn expected(shown: &str) -> String {
    let code =
        |line| str::split(line, " / ").next().and_then(|line: &str| line.split("  /").next()).unwrap_or_default();
    let lines: Vec<&str> = shown.lines().filter(|line| !line.starts_with("/ ")).map(code).collect();
    let error = lines.iter().position(|line| line.starts_with('\'') && line.len() > 1);
    tidy(lines[..error.map_or(lines.len(), |error| error + 1)].iter().copied())
}

fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._".contains(character)
}

fn mentioned(input: &str) -> impl Iterator<Item = &str> {
    input.split(" /").next().unwrap_or(input).split(|character| !is_name_part(character))
}

/// The names before a colon, apart from those of columns and locals.
fn assigned(input: &str) -> Vec<&str> {
    let is_outside = |at: usize| {
        input[..at].matches(['{', '[']).count() == input[..at].matches(['}', ']']).count()
            && !input[..at].contains("([")
    };
    let name = |(at, _)| {
        input[..at]
            .rsplit(|character| !is_name_part(character))
            .next()
            .filter(|name| !name.is_empty() && is_outside(at))
    };
    input.match_indices(':').filter_map(name).collect()
}

fn needs_outside(input: &str) -> bool {
    let command = input
        .strip_prefix('\\')
        .or_else(|| input.split_once("system").map(|(_, rest)| rest.trim_start_matches([' ', '"'])));
    input.contains("`:")
        || input.starts_with(')')
        || command.is_some_and(|command| !PURE_COMMANDS.contains(&command.split([' ', '"']).next().unwrap_or("")))
}

fn transcript(examples: &[Example], settings: &str, clock_shift: i64) -> Vec<String> {
    let mut console = Console { clock_shift, ..Console::default() };
    console.limits.time = std::time::Duration::from_secs(2);
    console.limits.memory_bytes = 64 << 20;
    console.enter(settings);
    let enter = |example: &Example| {
        if example.starts_block {
            console.enter("\\P 7");
        }
        if example.input.starts_with('\\') && needs_outside(&example.input) {
            String::new()
        } else {
            console.enter(&example.input)
        }
    };
    examples.iter().map(enter).collect()
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failures: Vec<String>,
    left_out: BTreeMap<&'static str, usize>,
}

impl Tally {
    fn add_page(&mut self, name: &str, page: &str) {
        let examples = examples(&page.replace('\u{a0}', " "));
        let narrow = transcript(&examples, "\\S 1", 0);
        let wide = transcript(&examples, "system each(\"S 1\";\"c 2000 2000\")", 0);
        let others = [
            transcript(&examples, "\\S 2", 40_000_000_123_456_789),
            transcript(&examples, "\\S 3", -1_234_567_890_123_456),
        ];
        let (mut defined, mut tainted, mut follows_file) = (BTreeSet::new(), BTreeSet::new(), false);
        for (index, example) in examples.iter().enumerate() {
            let (input, printed, expected) = (&*example.input, &narrow[index], expected(&example.shown));
            let error =
                printed.lines().last().and_then(|line| line.strip_prefix('\'')).filter(|_| *printed != expected);
            let is_unknown = |word: &str| {
                word.chars().all(is_name_part)
                    && !word.starts_with(".z.")
                    && !ERROR_WORDS.contains(&word)
                    && !defined.contains(word)
            };
            let assigned = assigned(input);
            follows_file = follows_file && !example.starts_block || input.contains("`:") || input.starts_with("\\l");
            let reason = if needs_outside(input) || error == Some("access") {
                Some("needs a file, shell, socket, debugger or system command")
            } else if others.iter().any(|other| other[index] != *printed) {
                Some("needs random numbers, the clock or the user's name")
            } else if error.is_some_and(is_unknown) {
                Some("uses a name that its page does not define")
            } else if mentioned(input).any(|name| {
                tainted.contains(name)
                    && mentioned(input).filter(|other| *other == name).count() > usize::from(assigned.contains(&name))
            }) {
                Some("depends on a line that was left out")
            } else if follows_file {
                Some("follows the use of a file")
            } else {
                None
            };
            for name in assigned {
                defined.insert(name);
                if reason.is_some() {
                    tainted.insert(name)
                } else {
                    tainted.remove(name)
                };
            }
            match reason {
                _ if expected.is_empty() => {}
                Some(reason) => *self.left_out.entry(reason).or_default() += 1,
                None if *printed == expected || wide[index] == expected => self.passed += 1,
                None => self
                    .failures
                    .push(format!("{name}:{} q){input}\n{printed}\n  but the page shows\n{expected}\n", example.line)),
            }
        }
    }
}

#[test]
fn nine_in_ten_examples_print_what_their_page_shows() {
    let Some(folder) = std::env::var_os("TICKSTACK_Q_REFERENCE") else {
        // Not `eprintln!`, which the test runner hides.
        _ = writeln!(std::io::stderr(), "SKIPPED: set TICKSTACK_Q_REFERENCE to docs/ref in a clone of KxSystems/docs");
        return;
    };
    let only = std::env::var("PAGE").ok();
    let pages: BTreeSet<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut tally = Tally::default();
    for path in pages.iter().filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        let name = path.file_stem().unwrap().to_string_lossy();
        if only.as_ref().is_none_or(|only| *only == name) {
            on_big_stack(|| tally.add_page(&name, &std::fs::read_to_string(path).unwrap()));
        }
    }
    let scored = tally.passed + tally.failures.len();
    println!("{}", tally.failures.join("\n"));
    tally.left_out.iter().for_each(|(reason, count)| println!("left out, as it {reason}: {count}"));
    println!(
        "{} of {scored} print what the page shows: {:.1}%",
        tally.passed,
        100.0 * tally.passed as f64 / scored as f64
    );
    assert!(scored > 0 && tally.passed * 10 >= scored * 9);
}
