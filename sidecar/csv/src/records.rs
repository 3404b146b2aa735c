//! Text as records of fields, each with the line that it starts on.

use std::io::{self, Read};

use anyhow::{Result, anyhow};
use csv::{ByteRecord, ReaderBuilder};

/// An unclosed quote would otherwise take the rest of the file into memory.
const MAX_RECORD_BYTES: usize = 16 << 20;
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

#[derive(Default)]
pub struct Record {
    pub line: u64,
    fields: ByteRecord,
    /// Empty if no field is.
    quoted: Vec<bool>,
    /// Known if any is.
    separator: u8,
}

impl Record {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// How many fields are not blank.
    pub fn filled(&self) -> usize {
        self.trimmed().filter(|field| !field.is_empty()).count()
    }

    pub fn bytes(&self) -> usize {
        self.fields.as_slice().len()
    }

    /// Without the spaces round it, unless they are inside quotes.
    pub fn field(&self, index: usize) -> &[u8] {
        let field = self.fields.get(index).unwrap_or_default();
        if self.is_quoted(index) { field } else { trim(field) }
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.quoted.get(index) == Some(&true)
    }

    /// Two stray quotes in one column make a field of all between them: a line end, and a whole row's separators.
    pub fn may_hold_rows(&self, index: usize) -> bool {
        let field = self.field(index);
        self.is_quoted(index)
            && field.iter().copied().any(is_line_end)
            && field.iter().filter(|&&byte| byte == self.separator).count() + 1 >= self.width()
    }

    pub fn trimmed(&self) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().map(trim)
    }

    /// Takes the fields of one record's text. The library forgives a quote that is never closed, which joins rows into
    /// one, and overlooks one that follows a space.
    pub fn split(&mut self, mut text: &[u8], separator: u8) -> Result<(), String> {
        self.fields.clear();
        self.quoted.clear();
        self.separator = separator;
        let end_of_field = |text: &[u8]| text.iter().position(|&byte| byte == separator).unwrap_or(text.len());
        loop {
            let (mut end, mut quoted) = (end_of_field(text), None);
            if let Some(opened) = text[text.iter().take_while(|&&byte| byte == b' ').count()..].strip_prefix(b"\"") {
                let unclosed = || format!("field {} opens a quote that is not closed", self.width() + 1);
                let (inside, after) = until_closing_quote(opened).ok_or_else(unclosed)?;
                if trim(&after[..end_of_field(after)]).is_empty() {
                    (end, quoted) = (text.len() - after.len() + end_of_field(after), Some(inside));
                } else if inside.iter().any(|&byte| byte == separator || is_line_end(byte)) {
                    return Err(unclosed() + " at the field's end");
                }
            }
            self.quoted.push(quoted.is_some());
            self.fields.push_field(quoted.as_deref().unwrap_or(&text[..end]));
            let Some(rest) = text.get(end + 1..) else { return Ok(()) };
            text = rest;
        }
    }
}

/// What is inside, with doubled quotes made single, and what follows.
fn until_closing_quote(mut text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut inside = Vec::new();
    loop {
        let quote = text.iter().position(|&byte| byte == b'"')?;
        let is_doubled = text.get(quote + 1) == Some(&b'"');
        inside.extend_from_slice(&text[..quote + usize::from(is_doubled)]);
        if !is_doubled {
            return Some((inside, &text[quote + 1..]));
        }
        text = &text[quote + 2..];
    }
}

pub fn trim(text: &[u8]) -> &[u8] {
    let mut text = text.trim_ascii();
    while let Some(inner) = text.strip_prefix(NO_BREAK_SPACE).or_else(|| text.strip_suffix(NO_BREAK_SPACE)) {
        text = inner.trim_ascii();
    }
    text
}

pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Counts lines that end in CR, LF or both.
#[derive(Clone, Copy, Default)]
pub struct Lines {
    ended: u64,
    after_return: bool,
}

impl Lines {
    pub fn pass(&mut self, text: &[u8]) {
        for &byte in text {
            self.ended += u64::from(byte == b'\r' || byte == b'\n' && !self.after_return);
            self.after_return = byte == b'\r';
        }
    }

    pub fn current(self) -> u64 {
        self.ended + 1
    }
}

pub struct Records<R> {
    reader: csv::Reader<Tape<R>>,
    separator: u8,
    lines: Lines,
}

impl<R: Read> Records<R> {
    /// `lines` have come before `text`.
    pub fn new(text: R, separator: u8, lines: Lines) -> Self {
        let tape = Tape { text, kept: Vec::new(), used: 0 };
        let reader = ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(tape);
        Records { reader, separator, lines }
    }

    /// Reads the next record that is not blank, if there is one.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            let start = self.reader.position().byte();
            let found = self.reader.read_byte_record(&mut record.fields);
            let length = (self.reader.position().byte() - start) as usize;
            let text = self.reader.get_mut().next_bytes(length);
            let (before, text) = text.split_at(text.iter().take_while(|&&byte| is_line_end(byte)).count());
            self.lines.pass(before);
            let line = self.lines.current();
            self.lines.pass(text);
            if !found.map_err(|error| anyhow!("line {line}: {error}"))? {
                return Ok(false);
            }
            record.line = line;
            record.quoted.clear();
            if text.contains(&b'"') {
                let end = text.len() - text.iter().rev().take_while(|&&byte| is_line_end(byte)).count();
                record.split(&text[..end], self.separator).map_err(|cause| anyhow!("line {line}: {cause}"))?;
            }
            if (0..record.width()).any(|index| !record.field(index).is_empty()) {
                return Ok(true);
            }
        }
    }
}

/// Keeps what the library has read, until its record has been looked at.
struct Tape<R> {
    text: R,
    kept: Vec<u8>,
    used: usize,
}

impl<R> Tape<R> {
    fn next_bytes(&mut self, length: usize) -> &[u8] {
        self.used += length;
        &self.kept[self.used - length..self.used]
    }
}

impl<R: Read> Read for Tape<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.kept.drain(..std::mem::take(&mut self.used));
        if self.kept.len() > MAX_RECORD_BYTES {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(io::Error::other(format!("the row is over {limit} MiB long: is a quote not closed?")));
        }
        let length = self.text.read(buffer)?;
        self.kept.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record as its line and its fields.
    fn read(text: impl Read) -> Result<Vec<String>> {
        let (mut records, mut record) = (Records::new(text, b',', Lines::default()), Record::default());
        let mut found = Vec::new();
        while records.read(&mut record)? {
            let fields = (0..record.width()).map(|index| String::from_utf8_lossy(record.field(index)));
            found.push(format!("{}:{}", record.line, Vec::from_iter(fields).join("|")));
        }
        Ok(found)
    }

    #[test]
    fn lines_are_counted_as_an_editor_counts_them() {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["a,b", "", " , ", "\"c", "d\",e", "", "f,g"].join(end);
            assert_eq!(read(text.as_bytes()).unwrap(), ["1:a|b", &format!("4:c{end}d|e"), "7:f|g"]);
        }
    }

    #[test]
    fn quotes_keep_separators_and_spaces() {
        let text = r#" a , "b, c" ," d ","say ""no""",5" disk,"big" deal,"""#;
        assert_eq!(read(text.as_bytes()).unwrap(), [r#"1:a|b, c| d |say "no"|5" disk|"big" deal|"#]);
    }

    #[test]
    fn a_row_is_blank_unless_quotes_keep_its_spaces() {
        assert_eq!(read(&b" , \n\"\",\"\"\n\" \",\n"[..]).unwrap(), ["3: |"]);
    }

    #[test]
    fn a_stray_quote_swallows_no_rows() {
        for text in ["a,b\nc,\"d\ne,f\n", "a,b\nc,\"d\ne,\"f\n", "a,b\nc,\"d"] {
            let error = read(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 2: field 2 opens a quote that is not closed"), "{error}");
        }
        let endless = read(b"a,b\n\nc,\"".chain(io::repeat(b'x'))).unwrap_err().to_string();
        assert!(endless.starts_with("line 3: the row is over 16 MiB"), "{endless}");
    }
}
