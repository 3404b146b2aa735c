//! Text to tokens.

use std::borrow::Cow;

use tickstack_kdb::{Atom, Symbol, Value};

use super::literal;
use crate::budget::reserve;
use crate::builtin::GLYPHS;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Literal(Value),
    Name(Symbol),
    /// By its number as a binary primitive.
    Operator(u8),
    /// An operator and a colon: an assignment through it, or its unary form.
    WithColon(u8),
    /// `<=`, `>=` or `<>`: the negation of this operator.
    Negated(u8),
    Iterator(u8),
    /// A bracket of any sort, or a semicolon.
    Punctuation(u8),
    End,
}

/// A token, and the bytes it spans.
pub(super) type Spanned = (Token, usize, usize);

/// Bytes that a token and the expression made of it may take.
const BYTES_PER_TOKEN: usize = 256;

fn span(text: &[u8], from: usize, belongs: impl Fn(u8) -> bool) -> usize {
    from + text[from..].iter().take_while(|&&byte| belongs(byte)).count()
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn line_end(text: &[u8], from: usize) -> usize {
    span(text, from, |byte| byte != b'\n')
}

/// The first byte from `at` on that is neither space nor comment.
fn skip_blanks(text: &[u8], mut at: usize) -> usize {
    let is_alone =
        |at: usize| (at == 0 || text[at - 1] == b'\n') && text[at + 1..line_end(text, at)].trim_ascii().is_empty();
    loop {
        match text.get(at) {
            Some(byte) if byte.is_ascii_whitespace() => at += 1,
            Some(b'/') if is_alone(at) => {
                while at < text.len() && !(text[at] == b'\\' && is_alone(at)) {
                    at = text.len().min(line_end(text, at) + 1);
                }
                at = line_end(text, at);
            }
            Some(b'/') if at == 0 || text[at - 1].is_ascii_whitespace() => at = line_end(text, at),
            Some(b'\\') if is_alone(at) => return text.len(),
            _ => return at,
        }
    }
}

fn next_token(text: &[u8], at: usize, follows_noun: bool) -> Result<(Token, usize)> {
    let byte_at = |offset: usize| text.get(at + offset).copied().unwrap_or(0);
    let colon_at = |offset: usize| byte_at(offset) == b':';
    let operator = |number: usize, length: usize| match colon_at(length) {
        true => (Token::WithColon(number as u8), at + length + 1),
        false => (Token::Operator(number as u8), at + length),
    };
    Ok(match text[at] {
        digit @ b'0'..=b'2' if colon_at(1) => operator(GLYPHS.len() + usize::from(digit - b'0'), 2),
        first if literal::starts_number(text, at) && !(first == b'-' && follows_noun) => {
            literal::numbers(text, at).map(|(value, end)| (Token::Literal(value), end))?
        }
        b'"' => literal::string(text, at).map(|(value, end)| (Token::Literal(value), end))?,
        b'`' => {
            let (value, end) = symbols(text, at);
            (Token::Literal(value), end)
        }
        first if first.is_ascii_alphabetic() || first == b'.' && byte_at(1).is_ascii_alphabetic() => {
            let mut end = span(text, at + 1, is_name_byte);
            while text.get(end) == Some(&b'.') && text.get(end + 1).is_some_and(u8::is_ascii_alphanumeric) {
                end = span(text, end + 1, is_name_byte);
            }
            (Token::Name(Symbol::new(&text[at..end])), end)
        }
        mark @ (b'(' | b')' | b'[' | b']' | b'{' | b'}' | b';') => (Token::Punctuation(mark), at + 1),
        b'\'' | b'/' | b'\\' => {
            let number = b"'/\\".iter().position(|&mark| mark == text[at]).unwrap_or(0) as u8;
            (Token::Iterator(number + 3 * u8::from(colon_at(1))), at + 1 + usize::from(colon_at(1)))
        }
        b'<' if byte_at(1) == b'>' => (Token::Negated(8), at + 2),
        b'>' if byte_at(1) == b'=' => (Token::Negated(9), at + 2),
        b'<' if byte_at(1) == b'=' => (Token::Negated(10), at + 2),
        glyph => match GLYPHS.iter().position(|&known| known == glyph) {
            Some(number) => operator(number, 1),
            None => {
                return Err(Error::new("char", format!("{} has no meaning outside a string", glyph.escape_ascii())));
            }
        },
    })
}

fn symbols(text: &[u8], mut at: usize) -> (Value, usize) {
    let mut names = Vec::new();
    while text.get(at) == Some(&b'`') {
        let start = at + 1;
        at = match text.get(start) {
            Some(b'_') => start,
            Some(b':') => span(text, start, |byte| is_name_byte(byte) || b".:/".contains(&byte)),
            _ => span(text, start, |byte| is_name_byte(byte) || b".:".contains(&byte)),
        };
        if text[start..at].contains(&b':') {
            at = span(text, at, |byte| is_name_byte(byte) || b".:/".contains(&byte));
        }
        names.push(&text[start..at]);
    }
    (if let [name] = names[..] { Atom::Symbol(Symbol::new(name)).into() } else { Value::symbols(names) }, at)
}

/// The tokens from `start` on. The last is [`Token::End`].
pub(super) fn tokens(text: &[u8], start: usize) -> Result<Vec<Spanned>> {
    let mut tokens: Vec<Spanned> = Vec::new();
    let mut at = skip_blanks(text, start);
    while at < text.len() {
        if tokens.len().is_multiple_of(1024) {
            reserve(tokens.len(), BYTES_PER_TOKEN)?;
        }
        let follows_noun = tokens.last().is_some_and(|(token, _, end)| {
            *end == at && matches!(token, Token::Literal(_) | Token::Name(_) | Token::Punctuation(b')' | b']' | b'}'))
        });
        let (token, end) = next_token(text, at, follows_noun).map_err(|error| error.at(at))?;
        tokens.push((token, at, end));
        at = skip_blanks(text, end);
    }
    tokens.push((Token::End, text.len(), text.len()));
    Ok(tokens)
}

/// Where `name` first stands as a name, from `start` on.
pub(crate) fn find_name(text: &[u8], start: usize, name: &[u8]) -> Option<usize> {
    let tokens = tokens(text, start).ok()?;
    tokens.iter().find(|(token, ..)| matches!(token, Token::Name(found) if **found == *name)).map(|&(_, at, _)| at)
}

/// The text cut into its tokens, and the spaces and comments between them.
pub(crate) fn pieces(text: &[u8]) -> Result<Vec<&[u8]>> {
    let bounds: Vec<usize> =
        [0].into_iter().chain(tokens(text, 0)?.iter().flat_map(|&(_, at, end)| [at, end])).collect();
    Ok(bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]).filter(|piece| !piece.is_empty()).collect())
}

/// Where the last token ends, before any comment.
pub(crate) fn code_end(text: &[u8]) -> Result<usize> {
    Ok(tokens(text, 0)?.iter().rev().nth(1).map_or(0, |&(.., end)| end))
}

/// The text with plain spaces for the no-break spaces and byte-order marks that pasting brings, outside strings.
/// Every byte keeps its position.
pub(crate) fn with_plain_spaces(text: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Cow::Borrowed(text);
    let mut at = if text.is_ascii() { text.len() } else { 0 };
    while at < text.len() {
        let space =
            ["\u{a0}", "\u{feff}", "\u{200b}"].into_iter().find(|space| text[at..].starts_with(space.as_bytes()));
        at = match (space, text[at]) {
            (Some(space), _) => {
                plain.to_mut()[at..at + space.len()].fill(b' ');
                at + space.len()
            }
            (_, b'"') => literal::string(text, at).map_or(text.len(), |(_, end)| end),
            _ => skip_blanks(&plain, at).max(at + 1),
        };
    }
    plain
}

/// The statements of a script. Each starts at the left margin, and goes on over the indented lines after it.
pub fn statements(script: &[u8]) -> Vec<std::ops::Range<usize>> {
    let mut statements: Vec<std::ops::Range<usize>> = Vec::new();
    let mut at = skip_blanks(script, 0);
    while at < script.len() {
        let end = line_end(script, at);
        match statements.last_mut() {
            Some(statement) if script[at - 1] != b'\n' => statement.end = end,
            _ => statements.push(at..end),
        }
        at = skip_blanks(script, end);
    }
    statements
}
