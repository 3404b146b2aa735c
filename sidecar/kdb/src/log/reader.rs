//! Reads any kdb+ log, a message at a time, in bounded memory.

use std::io::{self, Read};

use super::{HEADER, side};
use crate::ipc::{DecodeError, MAX_FRAME_BYTES, Reader};

const READ_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a tickerplant log: it does not start with the bytes ff 01 00 00")]
    NotALog,
    /// Usual after a crash. Every earlier message is whole.
    #[error("the log ends part-way through the message at byte {position}")]
    Torn { position: u64 },
    #[error("the message at byte {position} is damaged: {cause}")]
    Damaged { position: u64, cause: DecodeError },
    #[error("the message at byte {position} is damaged: its checksum in the side file differs")]
    Altered { position: u64 },
}

pub struct LogReader<R> {
    file: R,
    buffer: Vec<u8>,
    used: usize,
    position: u64,
    checksums: Box<dyn Iterator<Item = u32> + Send>,
}

impl<R: Read> LogReader<R> {
    pub fn new(mut file: R) -> Result<Self, LogError> {
        let mut header = Vec::new();
        file.by_ref().take(HEADER.len() as u64).read_to_end(&mut header)?;
        if header.len() < HEADER.len() || header[..4] != HEADER[..4] {
            return Err(LogError::NotALog);
        }
        Ok(LogReader {
            file,
            buffer: Vec::new(),
            used: 0,
            position: HEADER.len() as u64,
            checksums: Box::new(std::iter::empty()),
        })
    }

    /// Holds each message against the log's side file. Without one, only damage to a message's structure can be seen.
    pub fn checked_by(self, side: impl Read + Send + 'static) -> Self {
        LogReader { checksums: Box::new(side::checksums(side)), ..self }
    }

    /// Where the next message starts.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next serialised message, or `None` at the end of the file.
    pub fn next_message(&mut self) -> Result<Option<&[u8]>, LogError> {
        let position = self.position;
        // A message has no length of its own: read until one is whole.
        let len = loop {
            let held = self.buffer.len() - self.used;
            match Reader::new(&self.buffer[self.used..]).skip() {
                Ok(message) => break message.len(),
                Err(DecodeError::Truncated) if held < MAX_FRAME_BYTES => {}
                Err(cause) => return Err(LogError::Damaged { position, cause }),
            }
            self.buffer.drain(..std::mem::take(&mut self.used));
            if self.file.by_ref().take(held.max(READ_BYTES) as u64).read_to_end(&mut self.buffer)? == 0 {
                return if held == 0 { Ok(None) } else { Err(LogError::Torn { position }) };
            }
        };
        if self.checksums.next().is_some_and(|sum| sum != side::checksum(&self.buffer[self.used..][..len])) {
            return Err(LogError::Altered { position });
        }
        self.used += len;
        self.position += len as u64;
        Ok(Some(&self.buffer[self.used - len..self.used]))
    }
}
